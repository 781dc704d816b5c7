/* A lock for the hot paths, held briefly and never across a driver or framework call.
 *
 * Dropping it is a plain store, where a mutex needs a second atomic exchange to look for sleepers.
 * In return nobody is woken: a thread that finds it taken tries again, and soon sleeps between its
 * tries, so a holder of lower priority still gets to run. A zeroed latch is free. */
#pragma once

#include <stdatomic.h>

#include "base/compiler.h"

struct latch {
    atomic_bool is_taken;
};

COLD void latch_take_when_free(struct latch *latch);

static inline void latch_take(struct latch *latch) {
    if (atomic_exchange_explicit(&latch->is_taken, 1, memory_order_acquire))
        latch_take_when_free(latch);
}

static inline void latch_drop(struct latch *latch) {
    atomic_store_explicit(&latch->is_taken, 0, memory_order_release);
}
