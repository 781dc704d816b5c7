/* Counts the threads that are inside a gate. A thread usually has a lane to itself, and then
 * enters with one atomic step on its own cache line, and leaves with a plain store.
 *
 * Whoever enters then reads whether the gate is closed, and whoever closes it then counts, so one
 * of the two always sees the other. Zeroed lanes are empty. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "base/compiler.h"

enum {
    LANE_COUNT = 32,
    CACHE_LINE = 64,
};

struct lanes {
    struct lane {
        _Alignas(CACHE_LINE) atomic_bool is_taken;
    } lanes[LANE_COUNT];
    atomic_uint others; /* that found every lane taken */
    atomic_uint next_lane;
};

/* A thread's own. */
struct lane_user {
    struct lane *lane; /* the one that it had last */
    unsigned depth;    /* for the gate */
};

COLD void lanes_enter_slowly(struct lanes *lanes, struct lane_user *user);

static inline void lanes_enter(struct lanes *lanes, struct lane_user *user) {
    if (!user->lane || atomic_exchange(&user->lane->is_taken, true))
        lanes_enter_slowly(lanes, user);
}

static inline void lanes_leave(struct lanes *lanes, struct lane_user *user) {
    if (LIKELY(user->lane))
        atomic_store_explicit(&user->lane->is_taken, false, memory_order_release);
    else
        lanes->others--;
}

unsigned lanes_count(const struct lanes *lanes);
