/* When a program is idle on the host. The caller supplies the time. A zeroed struct is ready. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Tells a server's work from its health checks by how fast it frees large blocks, of which asyncio
 * takes one for every read from a socket. Threads may share it: a race only delays the verdict. */
struct free_rate {
    _Atomic uint64_t second_began_ns, bytes_this_second, bytes_since_verdict;
};

enum free_rate_verdict {
    FREE_RATE_TOO_LITTLE,
    FREE_RATE_TRICKLE, /* worth a trim, but too slow to postpone the idle trim */
    FREE_RATE_WORK,
};

enum free_rate_verdict free_rate_add(struct free_rate *free_rate, uint64_t bytes, uint64_t now_ns);

/* When to trim the next allocator's heap. A trim holds that allocator's locks, at times for most of
 * a second, so it waits for a pause in the program's small allocations. The worker looks for that
 * pause by watching ten short slices of time, and counting those that had an allocation. */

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
