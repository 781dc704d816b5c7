/* Tells a server's work from its health checks, by how fast it frees large blocks: asyncio takes
 * one for every read from a socket. Told the time. A zeroed one is ready.
 *
 * Threads may share it. A race loses a few bytes, which only puts the verdict off. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct turnover {
    _Atomic uint64_t second_began_ns, bytes_this_second, bytes_since_verdict;
};

enum turnover_verdict {
    TURNOVER_TOO_LITTLE,
    TURNOVER_TRICKLE, /* enough for a trim, but too slow to put one off */
    TURNOVER_WORK,
};

enum turnover_verdict turnover_add(struct turnover *turnover, uint64_t bytes, uint64_t now_ns);

/* When to trim the next allocator's heap. That holds its locks for as long as it takes, which can
 * be a good part of a second, so it waits for a lull in the program's small allocations.
 *
 * The worker watches for ten short slices of time, and learns of each whether it had an allocation.
 * Told the time. A zeroed lull has no trim to make. */

struct quiet_watch {
    bool is_wanted, is_watching;
    unsigned slices, busy_slices;
    uint64_t look_ns;
    uint64_t costly_until_ns;
};

enum quiet_watch_action {
    QUIET_WATCH_WAIT,
    QUIET_WATCH_WATCH, /* a slice begins */
    QUIET_WATCH_TRIM,
};

struct quiet_watch_decision {
    enum quiet_watch_action action;
    uint64_t next_look_ns; /* NEVER: not before a trim is wanted again */
};

void quiet_watch_want_trim(struct quiet_watch *quiet_watch);

/* `was_busy` is about the slice that began last. */
struct quiet_watch_decision quiet_watch_decide(struct quiet_watch *quiet_watch, uint64_t now_ns,
                                               uint64_t idle_trim_ns, bool was_busy);

void quiet_watch_note_trim(struct quiet_watch *quiet_watch, uint64_t began_ns, uint64_t ended_ns);
