#include "shim/core/lifecycle.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/compiler.h"
#include "base/units.h"
#include "base/uuid.h"
#include "config/settings.h"
#include "policy/budget.h"
#include "shim/core/accounts.h"
#include "shim/core/backend.h"
#include "shim/core/blocks.h"
#include "shim/core/stats.h"
#include "shim/core/worker.h"
#include "shim/runtime/config.h"
#include "shim/runtime/gate.h"
#include "shim/runtime/log.h"
#include "shim/service/service.h"

#define EXIT_TIMEOUT_NS SECOND
#define EXIT_TIMEOUT_WITH_MOVE_NS (10 * SECOND)

enum {
    STATUS_BAD_SETTING = 2,
    HOST_FEATURES = FEATURE_REUSE,
};

static _Atomic enum phase phase;
static atomic_bool is_forked_child, limits_have_passed;
static const struct backend *_Atomic started_by;
static pthread_once_t start_once = PTHREAD_ONCE_INIT;

static void report(enum log_level level, const char *message) {
    LOG(level, "setting", "%s", message);
}

static void ignore(enum log_level level, const char *message) {
    (void)level, (void)message;
}

static void report_fatal(enum log_level level, const char *message) {
    log_fatal(level, "setting", message);
}

/* Threads that come later wait here, so none of them takes memory. */
static void begin_to_end(void) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    config_report(report_fatal);
}

/* Not exit, whose handlers could wait for a lock that the caller's framework holds. */
static _Noreturn void end(const char *why) {
    report_fatal(LOG_ERROR, why);
    _exit(STATUS_BAD_SETTING);
}

__attribute__((constructor)) static void on_load(void) {
    if (config()->mode == MODE_OFF || !config()->strict || !config_has_errors())
        return;
    begin_to_end();
    end("VRAMGOV_STRICT is on, so the process ends here");
}

bool lifecycle_limits_need_checking(void) {
    return !limits_have_passed && lifecycle_phase() != PHASE_STOPPED &&
           (config_has_bad_limit() || settings_name_devices(config_at_start()));
}

void lifecycle_check_limits(const struct backend *backend) {
    if (backend->provisional || !lifecycle_limits_need_checking())
        return;
    struct uuid devices[MAX_DEVICES] = {{""}};
    int count = backend->list_devices(devices);
    if (config_has_bad_limit() || !settings_check_devices(config(), devices, count, ignore)) {
        begin_to_end();
        settings_check_devices(config(), devices, count, report_fatal);
        end("the process ends at its first use of a GPU, since it would run without that limit");
    }
    if (count > 0 && !atomic_exchange(&limits_have_passed, true))
        settings_check_devices(config(), devices, count, report);
}

/* With no GPU in use the books are empty, so all that the child has to undo is the parent's other
 * threads: their locks, and their places in the gate. It then starts at its own first use. */
static void start_afresh(void) {
    static const pthread_once_t NOT_YET = PTHREAD_ONCE_INIT;
    accounts_unlock_in_child();
    blocks_unlock_in_child();
    gate_forget_in_child();
    log_unlock_in_child();
    worker_forget_in_child();
    stats = (struct stats){0};
    start_once = NOT_YET;
    started_by = NULL;
    phase = PHASE_WAITING;
}

/* A child cannot use its parent's GPU state. With every hook passing through, it never touches the
 * books or a lock that another thread held at the fork. */
static void after_fork_in_child(void) {
    if (phase == PHASE_GOVERNING && lifecycle_backend()->provisional) {
        start_afresh();
    } else if (started_by) {
        phase = PHASE_STOPPED;
        is_forked_child = true;
        log_silence();
    }
}

/* A child inherits them. */
static bool install_handlers(void) {
    static bool are_installed;
    are_installed = are_installed || (pthread_atfork(NULL, NULL, after_fork_in_child) == 0 &&
                                      atexit(lifecycle_stop) == 0);
    return are_installed;
}

static void announce(const char *memory, unsigned features) {
    char settings[LOG_MESSAGE_CAPACITY] = "";
    settings_describe(config(), features, settings, sizeof settings);
    LOG(LOG_INFO, "start", "%s %s memory: %s",
        config()->mode == MODE_OBSERVE ? "only observing" : "governing", memory, settings);
}

static void report_bad_settings(void) {
    static atomic_flag said = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&said))
        config_report(report);
}

static void start(void) {
    const struct backend *backend = lifecycle_backend();
    report_bad_settings();
    settings_check(config(), lifecycle_features(), report);
    announce(backend->name, backend->features);
    if (!install_handlers()) {
        LOG(LOG_ERROR, "start", "no memory for fork and exit handlers; passing all calls through");
        phase = PHASE_STOPPED;
        return;
    }
    phase = PHASE_GOVERNING;
    if (state_dir_is_wanted())
        registration_introduce(worker_start);
}

enum phase lifecycle_phase(void) {
    enum phase current = phase;
    return current == PHASE_WAITING && config()->mode == MODE_OFF ? PHASE_STOPPED : current;
}

bool lifecycle_is_governing(void) {
    return LIKELY(phase == PHASE_GOVERNING);
}

COLD static void offer(const struct backend *backend) {
    lifecycle_check_limits(backend);
    if (lifecycle_phase() == PHASE_WAITING) {
        const struct backend *none = NULL;
        atomic_compare_exchange_strong(&started_by, &none, backend);
        pthread_once(&start_once, start);
    }
    const struct backend *current = started_by;
    if (phase == PHASE_GOVERNING && current->provisional && !backend->provisional &&
        atomic_compare_exchange_strong(&started_by, &current, backend))
        announce(backend->name, backend->features);
}

void lifecycle_start(const struct backend *backend) {
    if (UNLIKELY(phase == PHASE_WAITING || started_by != backend))
        offer(backend);
}

void lifecycle_announce_host(void) {
    report_bad_settings();
    announce("host", HOST_FEATURES);
}

void lifecycle_check_without_gpu(void) {
    static atomic_flag said = ATOMIC_FLAG_INIT;
    if (phase == PHASE_WAITING && !atomic_flag_test_and_set(&said))
        settings_check(config(), HOST_FEATURES, report);
}

const struct backend *lifecycle_backend(void) {
    return started_by;
}

unsigned lifecycle_features(void) {
    const struct backend *backend = is_forked_child ? NULL : started_by;
    return (backend ? backend->features : 0) | (host_memory_is_adopted() ? HOST_FEATURES : 0);
}

bool lifecycle_is_forked_child(void) {
    return is_forked_child;
}

void lifecycle_await_move(uint64_t timeout_ns) {
    const struct backend *backend = started_by;
    if (backend && backend->features & FEATURE_SPILL)
        backend->spill.await_move(timeout_ns);
}

/* Cached blocks are left alone: the driver may already be shutting down, and frees them anyway. */
void lifecycle_stop(void) {
    if (atomic_exchange(&phase, PHASE_STOPPED) != PHASE_GOVERNING)
        return;
    gate_close(GATE_INDEFINITELY, EXIT_TIMEOUT_NS);
    lifecycle_await_move(EXIT_TIMEOUT_WITH_MOVE_NS);
    stats_log_summary();
}
