/* How the program's threads tell the worker that they are at work. While they stay so, that costs
 * them one load and the worker one look a tick. A zeroed flag is ready. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

struct work_flag {
    atomic_bool is_raised;
    atomic_bool is_watched; /* the worker will look again within a tick, without being woken */
};

/* True if the caller has to wake the worker. */
static inline bool work_flag_raise(struct work_flag *flag) {
    flag->is_raised = true;
    return !flag->is_watched;
}

/* For the worker, which must look again within a tick if this is true. */
static inline bool work_flag_take(struct work_flag *flag) {
    flag->is_watched = false; /* first, so that work which comes too late for this look wakes it */
    bool was_raised = atomic_exchange(&flag->is_raised, false);
    flag->is_watched = was_raised;
    return was_raised;
}
