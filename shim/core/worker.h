/* How the program's threads tell the worker that they are at work. While they stay so, that costs
 * them one load and the worker one look a tick. A zeroed flag is ready. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/compiler.h"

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

/* The one thread. It trims, moves and beats when that is due, answers its mailbox, and makes no
 * wake-ups otherwise. */

/* Call when a GPU or a framework has something that could be trimmed or reported. The thread then
 * stays. */
void worker_start(void);
/* Does something only if an earlier start has found no thread. */
void worker_retry_start(void);

/* For host memory: wakes the thread, or starts one that ends again when it has nothing to wait for.
 * False if it cannot be started. */
COLD bool worker_summon(void);
/* Ends it until the next summons, and waits a bounded time for that. False if there is no thread,
 * or it serves a GPU. */
bool worker_dismiss(void);
void worker_forget_in_child(void);

/* The program has used the GPU. While it keeps doing so, this is one load. */
void worker_note_work(void);

/* As above, for work that restarts the keep-alive and ends an idle spill. */
void worker_note_submission(void);

/* A cache has just grown; have the ceiling checked now. */
void worker_note_growth(void);

void worker_wake(void);

/* Has the worker go down the whole ladder for this much. The wait for it is bounded, because the
 * framework may need a lock that this thread holds. */
void worker_make_room(int device, uint64_t bytes);

/* Since the last GPU call, less up to a tick. */
uint64_t worker_idle_ns(void);

/* For the worker itself. These act at once, inside the gate. False if the GPU is too busy. */
bool worker_reclaim(int device, uint64_t bytes, const char *why);
void worker_hold_ceiling(void);

/* Likewise, but these take effect at its next look, which follows at once. */
void worker_note_settings(void);
void worker_order_sleep(void);
void worker_order_waking(void);

bool worker_is_this_thread(void);

/* Whether this is the worker, and the back end has given it what GPU calls need. */
bool worker_is_bound(void);
