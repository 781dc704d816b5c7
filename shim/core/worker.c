#include "shim/core/worker.h"

#include <stdatomic.h>
#include <string.h>

#include "base/compiler.h"
#include "base/units.h"
#include "config/settings.h"
#include "os/os.h"
#include "policy/budget.h"
#include "policy/reclaim_order.h"
#include "policy/trim_timers.h"
#include "shim/core/backend.h"
#include "shim/core/hidden_caches.h"
#include "shim/core/lifecycle.h"
#include "shim/core/reclaim.h"
#include "shim/runtime/config.h"
#include "shim/runtime/gate.h"
#include "shim/runtime/libraries.h"
#include "shim/runtime/log.h"
#include "shim/service/service.h"

#define ERRAND_TIMEOUT_NS (2 * SECOND)
#define RETRY_NS SECOND /* after a failure to start the thread */

static atomic_bool has_thread, has_started, is_dismissed, serves_gpu, grew, submitted;
static struct work_flag work;
static struct os_bell bell;
static _Thread_local bool is_worker, is_bound;

static _Atomic uint64_t worked_at_ns; /* on the GPU */
static struct changes orders;         /* the worker's own */

static _Atomic uint64_t wanted_bytes[MAX_DEVICES], errands_asked, errands_done;

/* The worker sleeps on its mailbox if it has one, and else on the bell. */
COLD static void ring(void) {
    if (os_bell_ring(&bell) && !is_worker)
        registration_nudge();
}

static void bind_thread(void) {
    is_bound = lifecycle_backend()->bind_thread && lifecycle_backend()->bind_thread();
}

static void unbind_thread(void) {
    if (is_bound)
        lifecycle_backend()->unbind_thread();
}

/* False if some of it was put off. */
static bool act(enum timers_action action) {
    bind_thread();
    bool is_done = action == TIMERS_EMPTY_CACHES ? reclaim_when_idle()
                                                 : reclaim_to_ceiling(URGENCY_BACKGROUND);
    unbind_thread();
    if (action == TIMERS_EMPTY_CACHES && is_done) /* a framework may have freed host memory */
        host_memory_trim_soon();
    return is_done;
}

void worker_hold_ceiling(void) {
    bind_thread();
    reclaim_to_ceiling(URGENCY_ORDERED);
    unbind_thread();
}

bool worker_reclaim(int device, uint64_t bytes, const char *why) {
    bind_thread();
    bool is_done = reclaim_bytes(device, bytes, TIER_FRAMEWORK, URGENCY_ORDERED, why);
    unbind_thread();
    return is_done;
}

static void run_errands(void) {
    uint64_t asked = errands_asked;
    for (int device = 0; asked != errands_done && device < MAX_DEVICES; device++) {
        uint64_t bytes = atomic_exchange(&wanted_bytes[device], 0);
        if (bytes == 0 || !gate_enter())
            continue;
        worker_reclaim(device, bytes, "at the limit");
        gate_leave();
    }
    errands_done = asked;
}

/* What falls due behind a closed gate is skipped: reopening counts as work and restarts timers. */
static uint64_t tick_caches(struct timers *timers, bool *has_worked) {
    bool inside = gate_enter();
    struct timers_look seen = {
        .now_ns = os_now_ns(),
        .grew = atomic_exchange(&grew, false),
        .worked = work_flag_take(&work),
    };
    *has_worked = seen.worked;
    seen.over_ceiling = inside && reclaim_is_over_ceiling();

    if (seen.worked)
        worked_at_ns = seen.now_ns;
    libraries_suspect_change();
    timers_adjust(timers, config()->idle_trim_ns);
    struct timers_decision decision = timers_decide(timers, seen);
    if (inside && decision.action != TIMERS_WAIT && !act(decision.action))
        decision.next_look_ns =
            min_u64(decision.next_look_ns, timers_put_off(timers, decision.action, os_now_ns()));
    if (inside)
        gate_leave();
    return decision.next_look_ns;
}

static uint64_t tick_spill(struct changes changes) {
    const struct backend *backend = lifecycle_backend();
    if (!(backend->features & FEATURE_SPILL))
        return NEVER;
    uint64_t look_ns = backend->spill.tick(changes);
    look_ns = min_u64(look_ns, yield_tick(changes));
    return min_u64(look_ns, neighbours_tick());
}

static uint64_t tick_gpu(struct timers *timers, bool *has_worked) {
    if (!serves_gpu || lifecycle_phase() != PHASE_GOVERNING)
        return NEVER;
    run_errands();
    struct changes changes = orders;
    orders = (struct changes){0};
    uint64_t look_ns = tick_caches(timers, &changes.worked);
    /* After the work flag was taken: a submission that is missed here is work at the next look. */
    changes.submitted = atomic_exchange(&submitted, false);
    *has_worked = changes.worked;
    look_ns = min_u64(look_ns, keep_alive_tick(changes));
    return min_u64(look_ns, tick_spill(changes));
}

static uint64_t tick(struct timers *timers) {
    bool on_gpu = false, on_host = false;
    uint64_t look_ns = tick_gpu(timers, &on_gpu);
    look_ns = min_u64(look_ns, host_memory_tick(&on_host));
    if (on_host)
        hidden_caches_give_for_host();
    reporter_note_change(on_gpu || on_host);
    return look_ns;
}

/* To answer a reader is no reason to look at the GPU, and so does not end the rest. */
static void rest(uint64_t look_ns) {
    do {
        control_serve();
        uint64_t until_ns = min_u64(look_ns, reporter_tick());
        if (!bell.is_set && !registration_await(until_ns))
            os_bell_wait(&bell, until_ns);
    } while (!bell.is_set && os_now_ns() < look_ns);
}

/* A program that ends with its last thread must not wait for this one. Whoever rings meanwhile
 * either sees that it has gone, or is seen here. */
static bool retire(void) {
    if ((serves_gpu && lifecycle_phase() == PHASE_GOVERNING) ||
        (registration_is_joined() && !host_memory_is_headless() && !is_dismissed))
        return false;
    registration_leave();
    has_thread = false;
    return !bell.is_set || atomic_exchange(&has_thread, true);
}

static void *run(void *unused) {
    is_worker = true;
    os_name_this_thread("vramgov");
    struct timers timers = timers_start(config()->idle_trim_ns);
    for (;;) {
        bell.is_set = 0;
        uint64_t look_ns = tick(&timers);
        if ((look_ns == NEVER || is_dismissed) && retire())
            return unused;
        rest(look_ns);
    }
}

bool worker_summon(void) {
    is_dismissed = false;
    ring();
    int error = atomic_exchange(&has_thread, true) ? 0 : os_start_thread(run);
    if (error == 0)
        return true;
    has_thread = false;
    LOG_ONCE(LOG_WARN, "fault",
             "cannot start a thread (%s): there is no idle trim, no heartbeat and no status",
             strerror(error));
    return false;
}

static bool has_no_thread(void) {
    return !has_thread;
}

bool worker_dismiss(void) {
    if (!has_thread || serves_gpu)
        return false;
    is_dismissed = true;
    ring();
    os_await(has_no_thread, ERRAND_TIMEOUT_NS);
    return true;
}

COLD static void try_to_start(void) {
    static _Atomic uint64_t retry_at_ns;
    if (os_now_ns() < retry_at_ns)
        return;
    work_flag_raise(&work);
    serves_gpu = true;
    if (atomic_exchange(&has_started, true) || worker_summon())
        return;
    retry_at_ns = os_now_ns() + RETRY_NS;
    has_started = false;
}

void worker_start(void) {
    if (UNLIKELY(!has_started))
        try_to_start();
}

void worker_retry_start(void) {
    if (UNLIKELY(!has_started) && serves_gpu)
        try_to_start();
}

void worker_forget_in_child(void) {
    has_thread = has_started = serves_gpu = false;
    work = (struct work_flag){0};
}

void worker_note_work(void) {
    /* A framework that releases memory at the worker's request goes through the hooks too. */
    if (LIKELY(work.is_raised) || is_worker)
        return;
    if (work_flag_raise(&work) && lifecycle_phase() == PHASE_GOVERNING)
        ring();
}

void worker_note_submission(void) {
    if (!submitted) {
        submitted = true;
        if (keep_alive_is_wanted())
            worker_start();
    }
    worker_note_work();
}

void worker_note_growth(void) {
    worker_start();
    grew = true;
    worker_wake();
}

void worker_wake(void) {
    ring();
}

void worker_make_room(int device, uint64_t bytes) {
    worker_start();
    wanted_bytes[device] += min_u64(bytes, TIB); /* several threads may be asking */
    uint64_t errand = ++errands_asked, deadline_ns = os_now_ns() + ERRAND_TIMEOUT_NS;
    ring();
    while (has_thread && errands_done < errand && os_now_ns() < deadline_ns)
        os_sleep(100 * MICROSECOND);
}

uint64_t worker_idle_ns(void) {
    return work.is_raised || work.is_watched ? 0 : sub_sat(os_now_ns(), worked_at_ns);
}

void worker_note_settings(void) {
    orders.settings_have_changed = true;
    ring();
}

void worker_order_sleep(void) {
    orders.is_told_to_sleep = true;
    ring();
}

void worker_order_waking(void) {
    submitted = true;
    work_flag_raise(&work);
    ring();
}

bool worker_is_this_thread(void) {
    return is_worker;
}

bool worker_is_bound(void) {
    return is_bound;
}
