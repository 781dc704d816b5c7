/* Host memory is governed beside any GPU: it starts, idles and forks by itself, and shares the
 * worker, the log and the ceiling. Its back end is in libvramgov-host.so alone. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>

#include "base/units.h"
#include "os/os.h"
#include "policy/budget.h"
#include "policy/reclaim_order.h"
#include "policy/trim_timers.h"
#include "shim/core/governor.h"
#include "shim/core/lifecycle.h"
#include "shim/core/usage.h"
#include "shim/core/worker.h"
#include "shim/runtime/config.h"
#include "shim/runtime/gate.h"
#include "shim/runtime/log.h"
#include "shim/service/service.h"

#define RETRY_NS (10 * MILLISECOND)

static const struct host_backend *_Atomic host;
static atomic_bool has_started, has_ended, is_headless, timer_is_running;
static struct work_flag work;

/* The worker's own. */
static struct timers timers;
static bool trim_is_due;

static void summon_worker(void) {
    if (!worker_summon())
        work.is_raised = false; /* so that the next work tries again */
}

static void note_work(void) {
    if (work.is_raised || has_ended)
        return;
    bool must_summon = work_flag_raise(&work);
    bool is_first = !atomic_exchange(&has_started, true);
    if (is_first)
        lifecycle_announce_host();
    if (is_first && state_dir_is_wanted())
        registration_introduce(summon_worker);
    else if (must_summon)
        summon_worker();
}

static bool will_trim(void) {
    return work.is_raised || timer_is_running;
}

static bool is_own_thread(void) {
    return os_is_own_thread && !governor_is_active();
}

static bool dismiss_worker(void) {
    if (!worker_dismiss())
        return false;
    work.is_watched = work.is_raised = timer_is_running = false;
    return true;
}

static const struct host_core CORE = {note_work, will_trim, is_own_thread, dismiss_worker};

static pthread_key_t main_thread_mark;

static void note_end_of_main_thread(void *unused) {
    (void)unused;
    is_headless = true;
    worker_wake();
}

/* A server that loads its model and then forks does all of its work in the children. */
static void start_afresh(void) {
    pthread_setspecific(main_thread_mark, &main_thread_mark);
    has_started = is_headless = timer_is_running = trim_is_due = false;
    work = (struct work_flag){0};
    timers = timers_start(config()->idle_trim_ns);
}

static void start_afresh_in_child(void) {
    worker_forget_in_child();
    log_unlock_in_child();
    start_afresh();
}

const struct host_core *vramgov_adopt_host_v2(const struct host_backend *backend) {
    if (host || pthread_key_create(&main_thread_mark, note_end_of_main_thread) != 0 ||
        pthread_atfork(NULL, NULL, start_afresh_in_child) != 0)
        return NULL;
    start_afresh();
    host = backend;
    return &CORE;
}

bool host_memory_is_adopted(void) {
    return host != NULL;
}

void host_memory_trim_soon(void) {
    trim_is_due = has_started;
}

/* Host blocks are the cheapest to get again, so they have what the other caches leave. */
void host_memory_hold_ceiling(void) {
    if (!host)
        return;
    uint64_t cached_bytes[TIER_COUNT] = {0};
    if (governor_is_active()) {
        if (!gate_enter())
            return;
        usage_by_tier(ANY_DEVICE, cached_bytes);
        gate_leave();
    }
    host->hold(config()->reuse ? sub_sat(config()->cache_limit_bytes, tiers_total(cached_bytes))
                               : 0);
}

void host_memory_trim(const char *why) {
    if (has_started && !host->trim(why))
        trim_is_due = true;
}

bool host_memory_measure(struct host_usage *usage) {
    *usage = has_started ? host->measure() : (struct host_usage){0};
    return usage->is_known;
}

bool host_memory_is_headless(void) {
    return is_headless;
}

uint64_t host_memory_tick(bool *has_worked) {
    if (!host || has_ended)
        return NEVER;
    struct timers_look seen = {.now_ns = os_now_ns(), .worked = work_flag_take(&work)};
    *has_worked = seen.worked;
    if (seen.worked)
        timer_is_running = true;
    host_memory_hold_ceiling();
    timers_adjust(&timers, config()->idle_trim_ns);
    struct timers_decision decision = timers_decide(&timers, seen);
    if (decision.action == TIMERS_EMPTY_CACHES) {
        timer_is_running = false;
        trim_is_due = true;
        lifecycle_check_without_gpu();
    }
    trim_is_due = trim_is_due && !host->trim_when_idle();
    uint64_t look_ns = min_u64(decision.next_look_ns, has_started ? host->tick() : NEVER);
    return min_u64(look_ns, trim_is_due ? seen.now_ns + RETRY_NS : NEVER);
}

/* Not an exit handler: to register one from inside free could wait for a lock of its caller's. */
__attribute__((destructor)) static void on_unload(void) {
    has_ended = true;
    if (!has_started)
        return;
    lifecycle_check_without_gpu();
    host->conclude();
}
