/* The worker is vramgov's one thread. It trims, moves and beats when that is due, answers its
 * mailbox, and makes no wake-ups otherwise. This file starts and signals it; service/loop.c is what
 * it runs. */
#pragma once

#include <stdatomic.h>

#include "base/compiler.h"
#include "shim/core/backend.h"

/* How the program's threads tell the worker that they are at work. While they stay so, that costs
 * them one load and the worker one look a tick. A zeroed flag is ready. */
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

/* For any thread. */

/* Call when a GPU or a framework has something that could be trimmed or reported. The thread then
 * stays. */
void worker_start(void);

/* Does something only if an earlier start could not create the thread. */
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

/* The same for submitted work. True for the first submission since the worker last looked. */
bool worker_note_submission(void);

/* A cache has just grown; have the ceiling checked now. */
void worker_note_growth(void);

COLD void worker_wake(void);

/* Has the worker reclaim this much from the GPU caches. The wait for it is bounded, because the
 * framework may need a lock that this thread holds. */
void worker_delegate(int device, uint64_t bytes);

/* Since the last GPU call, less up to a tick. */
uint64_t worker_idle_ns(void);

bool worker_is_this_thread(void);

/* Whether this is the worker, and the back end has given it what GPU calls need. */
bool worker_is_bound(void);

/* For the worker itself. */

void worker_bind(void);
void worker_unbind(void);

/* These take effect at its next look, which follows at once. */
void worker_note_settings(void);
void worker_order_sleep(void);
void worker_order_waking(void);

/* Whether it has been started for a GPU or a framework, and vramgov still governs that. */
bool worker_serves_gpu(void);

/* What has happened on the GPU since the last call. */
struct changes worker_take_changes(void);

/* Passes each delegated request to `carry_out`, and then lets those who asked go on. */
void worker_serve_delegations(void (*carry_out)(int device, uint64_t bytes));

/* The first starts a round of the loop. A wake-up after that shows in the second and ends the
 * third. */
void worker_begin_round(void);
bool worker_is_woken(void);
void worker_sleep(uint64_t deadline_ns);

bool worker_is_dismissed(void);

/* False if it was woken meanwhile, and has to go on. */
bool worker_end(void);
