/* What the worker runs: each service does what is due and says when to look again, and the worker
 * answers its mailbox until then. */
#include <stdint.h>

#include "base/units.h"
#include "base/uuid.h"
#include "os/os.h"
#include "policy/reclaim_order.h"
#include "policy/trim_timers.h"
#include "shim/core/backend.h"
#include "shim/core/dry_run.h"
#include "shim/core/hidden_caches.h"
#include "shim/core/reclaim.h"
#include "shim/core/usage.h"
#include "shim/core/worker.h"
#include "shim/runtime/config.h"
#include "shim/runtime/gate.h"
#include "shim/runtime/libraries.h"
#include "shim/service/service.h"

/* The GPU's caches. */

static void reclaim_for_hook(int device, uint64_t bytes) {
    reclaim_on_worker(device, bytes, FROM_GPU_CACHES, "at the limit");
}

static bool reclaim_in_background(uint64_t bytes, const char *why) {
    return reclaim((struct reclaim){ANY_DEVICE, bytes, FROM_GPU_CACHES, CALLER_WORKER,
                                    URGENCY_BACKGROUND, why});
}

/* False if the trim has to be tried again. With nothing left to trim it need not be, or a kernel
 * that never ends would keep the worker waking up. */
static bool trim_when_idle(void) {
    bool is_done = reclaim_in_background(UNLIMITED, "idle");
    uint64_t left_bytes = usage_reclaimable_bytes(ANY_DEVICE);
    if (config_observes_only())
        dry_run_note_idle(left_bytes);
    if (!is_done && left_bytes > 0)
        return false;
    host_memory_trim_soon(); /* a framework may have freed host memory */
    return true;
}

/* False if some of it was put off. */
static bool act(enum timers_action action) {
    return action == TIMERS_EMPTY_CACHES
               ? trim_when_idle()
               : reclaim_in_background(DOWN_TO_CEILING, "over the ceiling");
}

/* What falls due while the gate is closed is skipped: reopening counts as work, which restarts the
 * timers. */
static uint64_t tick_caches(struct timers *timers, struct changes *changes) {
    bool is_inside = gate_enter();
    *changes = worker_take_changes();
    struct timers_look seen = {os_now_ns(), changes->worked, changes->grew,
                               is_inside && usage_over_ceiling() > 0};
    libraries_suspect_change();
    timers_adjust(timers, config()->idle_trim_ns);
    struct timers_decision decision = timers_decide(timers, seen);
    if (is_inside && decision.action != TIMERS_WAIT && !act(decision.action))
        decision.next_look_ns =
            min_u64(decision.next_look_ns, timers_put_off(timers, decision.action, os_now_ns()));
    if (is_inside)
        gate_leave();
    return decision.next_look_ns;
}

/* One round. */

static uint64_t tick_gpu(struct timers *timers, struct changes *changes) {
    worker_serve_delegations(reclaim_for_hook);
    uint64_t look_ns = tick_caches(timers, changes);
    look_ns = min_u64(look_ns, keep_alive_tick(*changes));
    if (!backend->spill)
        return look_ns;
    look_ns = min_u64(look_ns, backend->spill->tick(*changes));
    look_ns = min_u64(look_ns, keep_free_tick(*changes));
    return min_u64(look_ns, neighbours_tick());
}

static uint64_t tick(struct timers *timers) {
    struct changes on_gpu = {0};
    bool has_worked_on_host = false;
    uint64_t look_ns = worker_serves_gpu() ? tick_gpu(timers, &on_gpu) : NEVER;
    look_ns = min_u64(look_ns, host_memory_tick(&has_worked_on_host));
    if (has_worked_on_host)
        hidden_caches_look_on_host();
    reporter_note_change(on_gpu.worked || has_worked_on_host);
    return look_ns;
}

/* Serves the mailbox until `look_ns` or a wake-up. A request alone is no reason to look at the
 * GPU. */
static void serve_until(uint64_t look_ns) {
    do {
        commands_serve();
        uint64_t until_ns = min_u64(look_ns, reporter_tick());
        if (!worker_is_woken() && !registration_await(until_ns))
            worker_sleep(until_ns);
    } while (!worker_is_woken() && os_now_ns() < look_ns);
}

/* Ends the worker if nothing needs it. A process whose main thread has ended lives until its last
 * thread does, and must not be kept alive by this one. */
static bool retire(void) {
    if (worker_serves_gpu() || (registration_is_joined() && !host_memory_main_thread_has_ended() &&
                                !worker_is_dismissed()))
        return false;
    registration_leave();
    return worker_end();
}

void *loop_run(void *unused) {
    struct timers timers = timers_start(config()->idle_trim_ns);
    for (;;) {
        worker_begin_round();
        uint64_t look_ns = tick(&timers);
        if ((look_ns == NEVER || worker_is_dismissed()) && retire())
            return unused;
        serve_until(look_ns);
    }
}

void loop_start_services(void) {
    trace_follow_settings();
    if (state_dir_is_wanted())
        registration_start(worker_start);
}
