/* When to trim the next allocator's heap. That holds its locks for as long as it takes, which can
 * be a good part of a second, so it waits for a lull in the program's small allocations.
 *
 * The worker watches for ten short slices of time, and learns of each whether it had an allocation.
 * Told the time. A zeroed lull has no trim to make. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct lull {
    bool is_wanted, is_watching;
    unsigned slices, busy_slices;
    uint64_t look_ns;
    uint64_t costly_until_ns;
};

enum lull_action {
    LULL_WAIT,
    LULL_WATCH, /* a slice begins */
    LULL_TRIM,
};

struct lull_decision {
    enum lull_action action;
    uint64_t next_look_ns; /* NEVER: not before a trim is wanted again */
};

void lull_want_trim(struct lull *lull);

/* `was_busy` is about the slice that began last. */
struct lull_decision lull_decide(struct lull *lull, uint64_t now_ns, uint64_t idle_trim_ns,
                                 bool was_busy);

void lull_note_trim(struct lull *lull, uint64_t began_ns, uint64_t ended_ns);
