#include "shim/core/limit.h"

#include <stdatomic.h>

#include "base/text.h"
#include "base/units.h"
#include "base/uuid.h"
#include "config/limit_list.h"
#include "config/settings.h"
#include "os/os.h"
#include "policy/budget.h"
#include "shim/core/accounts.h"
#include "shim/core/adapters.h"
#include "shim/core/blocks.h"
#include "shim/core/governor.h"
#include "shim/core/lifecycle.h"
#include "shim/core/stats.h"
#include "shim/core/usage.h"
#include "shim/core/worker.h"
#include "shim/runtime/config.h"
#include "shim/runtime/gate.h"
#include "shim/runtime/log.h"

#define WARNING_INTERVAL_NS SECOND
#define RESERVATION_TIMEOUT_NS SECOND

bool limit_is_enforced(void) {
    return config()->mode == MODE_ENFORCE && limit_list_limits_any(&config()->limits);
}

bool limit_needs_reservations(int device) {
    return accounts_is_bounded(device) || config()->mode == MODE_OBSERVE || !governor_is_active();
}

static bool names_open_account(const struct named_limit *limit) {
    for (int device = 0; device < MAX_DEVICES; device++) {
        struct uuid uuid = accounts_read(device).uuid;
        if (accounts_is_open(device) && limit_list_names(limit, device, &uuid))
            return true;
    }
    return false;
}

static void check_use(const char *variable, const struct limit_list *list,
                      settings_complaint_fn *complain) {
    for (size_t i = 0; i < list->count && governor_is_active(); i++) {
        char message[SETTINGS_COMPLAINT_CAPACITY] = "", name[16] = "";
        limit_list_show_name(&list->named[i], name, sizeof name);
        text_append(message, sizeof message,
                    "%s=%s=%s has no effect so far: the process has not used that device. Those "
                    "that are not named have %s",
                    variable, name, units_share(list->named[i].share).text,
                    list->others.bytes == UNLIMITED ? "no limit" : units_share(list->others).text);
        if (!names_open_account(&list->named[i]))
            complain(LOG_WARN, message);
    }
}

void limit_check_use(settings_complaint_fn *complain) {
    check_use("VRAMGOV_LIMIT", &config()->limits, complain);
    check_use("VRAMGOV_RESIDENT_LIMIT", &config()->resident_limits, complain);
}

bool limit_spill_for(int device, uint64_t bytes) {
    return governor_is_active() && lifecycle_backend()->features & FEATURE_SPILL &&
           lifecycle_backend()->spill.make_room(device, bytes);
}

static void recount(int device) {
    if (governor_is_active() && lifecycle_backend()->recount)
        lifecycle_backend()->recount(device);
}

/* A framework is asked on the worker, since this thread may be anywhere inside it. One that is
 * itself the caller is not asked: it empties its cache on seeing the refusal. */
static void go_down_ladder(int device, uint64_t bytes) {
    if (gate_is_inside() || !governor_is_active())
        return;
    governor_release_needed(device, accounts_shortfall(device, bytes), "at the limit");
    uint64_t shortfall = accounts_shortfall(device, bytes);
    if (shortfall > 0 && !gate_is_closing() && !adapters_is_asking() &&
        FRAMEWORK_CACHES.cached_bytes(device) > 0)
        worker_make_room(device, shortfall);
    shortfall = accounts_shortfall(device, bytes);
    if (shortfall > 0 && lifecycle_backend()->disregard_graphs &&
        lifecycle_backend()->disregard_graphs(device, shortfall))
        governor_release_needed(device, shortfall, "at the limit");
}

/* Another thread's reservation may come to less, or to nothing. */
static void await_other_threads(int device, uint64_t bytes) {
    blocks_await_evictions();
    uint64_t deadline_ns = os_now_ns() + RESERVATION_TIMEOUT_NS;
    for (;; os_sleep(100 * MICROSECOND)) {
        struct budget budget = accounts_read(device).budget;
        uint64_t shortfall = budget_shortfall(&budget, bytes);
        if (shortfall == 0 || shortfall > budget.reserved_bytes || os_now_ns() > deadline_ns)
            return;
    }
}

/* Other threads take the room that this one makes, and free blocks into the own cache. */
bool limit_make_room(int device, uint64_t bytes) {
    uint64_t trim_count = stats_trim_count();
    recount(device);
    if (accounts_shortfall(device, bytes) > 0)
        go_down_ladder(device, bytes);
    await_other_threads(device, bytes);
    uint64_t shortfall = accounts_shortfall(device, bytes);
    return shortfall <= blocks_cached_bytes(device) ||
           (stats_trim_count() != trim_count && shortfall <= usage_of(device).cached_bytes);
}

static bool reserve_resident(int device, uint64_t bytes) {
    for (int round = 0; !accounts_try_reserve_resident(device, bytes); round++)
        if (round == LIMIT_MAX_ROUNDS || !limit_spill_for(device, bytes))
            return false;
    return true;
}

/* The resident limit refuses nothing: what spill cannot make room for goes over it. */
bool limit_admit(int device, uint64_t bytes) {
    if (config()->mode == MODE_OBSERVE)
        recount(device); /* or a pool that has shrunk unseen would add to the peak */
    if (reserve_resident(device, bytes))
        return true;
    for (int round = 0; accounts_try_reserve(device, bytes) > 0; round++) {
        if (round == LIMIT_MAX_ROUNDS || !limit_make_room(device, bytes)) {
            limit_note_refusal(device, bytes);
            return false;
        }
    }
    return true;
}

static bool warning_is_due(void) {
    static _Atomic uint64_t next_ns;
    uint64_t now_ns = os_now_ns(), due_ns = next_ns;
    return now_ns >= due_ns &&
           atomic_compare_exchange_strong(&next_ns, &due_ns, now_ns + WARNING_INTERVAL_NS);
}

static void count_refusal(int device, uint64_t bytes) {
    stats.last_refused_bytes[device] = bytes;
    stats.last_refused_date_ns[device] = os_date_ns();
    stats.refusals_at_limit[device]++;
    worker_note_work();
}

static void describe_usage(int device, bool will_retry, char *text, size_t capacity) {
    struct usage usage = usage_of(device);
    if (usage_hidden_cache())
        text_append(text, capacity, "%s is held, an unknown part of it as %s",
                    units_size(usage.live_bytes + usage.cached_bytes).text, usage_hidden_cache());
    else
        text_append(text, capacity, "%s is live and %s is cached%s",
                    units_size(usage.live_bytes).text, units_size(usage.cached_bytes).text,
                    usage.cached_bytes > 0 && !will_retry ? " but cannot be released now" : "");
}

void limit_note_refusal(int device, uint64_t bytes) {
    if (!governor_is_active())
        return;
    bool will_retry = adapters_note_refusal();
    if (will_retry)
        stats.refusals++;
    else
        count_refusal(device, bytes);
    enum log_level level = !will_retry && warning_is_due() ? LOG_WARN : LOG_DEBUG;
    if (!log_wants(level))
        return;
    char usage[192] = "";
    describe_usage(device, will_retry, usage, sizeof usage);
    log_write(level, "limit", "refusing %s on device %d: %s, and the limit is %s. %s",
              bytes == UNLIMITED ? "an impossible size" : units_size(bytes).text, device, usage,
              units_size(accounts_read(device).limit_bytes).text,
              will_retry ? "The program will empty its cache and ask again"
                         : "To allow it, raise VRAMGOV_LIMIT");
}
