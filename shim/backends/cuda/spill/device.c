/* Whether spill is on, and how each device has proved able to do it. */
#include <stdatomic.h>
#include <stdio.h>

#include "base/compiler.h"
#include "base/text.h"
#include "base/units.h"
#include "config/settings.h"
#include "os/os.h"
#include "policy/budget.h"
#include "policy/reclaim_order.h"
#include "shim/backends/cuda/driver/api.h"
#include "shim/backends/cuda/hooks.h"
#include "shim/backends/cuda/spill/internal.h"
#include "shim/core/accounts.h"
#include "shim/core/usage.h"
#include "shim/runtime/config.h"
#include "shim/runtime/verdict.h"
#include "state/report.h"

static struct capability capabilities[MAX_DEVICES];
static atomic_bool is_granted[MAX_DEVICES], is_denied[MAX_DEVICES], is_revoked;
static char denials[MAX_DEVICES][128];

static bool settings_want_spill(void) {
    return config()->mode == MODE_ENFORCE && settings_ask_for_spill(config_at_start());
}

bool capability_is_wanted(void) {
    static struct verdict verdict;
    return verdict_of(&verdict, settings_want_spill);
}

NOINLINE static bool settings_name(int device) {
    return settings_spill_anywhere(config_at_start()) || settings_spill_anywhere(config()) ||
           accounts_read(device).resident_limit_bytes != UNLIMITED;
}

bool capability_is_wanted_on(int device) {
    return capability_is_wanted() && (is_granted[device] || settings_name(device));
}

void capability_set(int device, struct capability capability) {
    capabilities[device] = capability;
}

void capability_grant(int device) {
    is_granted[device] = true;
}

void capability_deny(int device, const char *why) {
    text_append(denials[device], sizeof denials[device], "%s", why);
    is_denied[device] = true;
}

bool capability_is_denied(int device) {
    return is_denied[device];
}

const struct capability *capability_of(int device) {
    return &capabilities[device];
}

bool capability_is_on(int device) {
    return device >= 0 && device < MAX_DEVICES && UNLIKELY(is_granted[device]) && !is_revoked;
}

bool capability_revoke(void) {
    return !atomic_exchange(&is_revoked, true);
}

bool capability_is_revoked(void) {
    return is_revoked;
}

void capability_report(int device, struct device_report *report) {
    const char *verdict = is_granted[device] ? "on" : "untried", *why = "";
    if (!capability_is_wanted_on(device)) {
        verdict = "off";
        why = "no setting asked for it at the start. VRAMGOV_IDLE_SPILL and VRAMGOV_KEEP_FREE do";
    } else if (is_denied[device] || is_revoked) {
        verdict = "failed";
        why = is_denied[device]
                  ? denials[device]
                  : "the program does something that it cannot guard; the log says what";
    }
    snprintf(report->spill, sizeof report->spill, "%s", verdict);
    snprintf(report->spill_note, sizeof report->spill_note, "%s", why);
    report->spilled_bytes = backing_spilled_bytes(device);
}

/* How much room there is for a device's memory. What the card has free counts only on a thread
 * whose context is of that device. */

/* A refusal with more than this to spare has another cause. */
#define MAX_UNUSABLE_BYTES (256 * MIB)

/* It may also have been a neighbour's doing, so the lesson is soon forgotten. */
#define LESSON_NS (2 * SECOND)

static struct { _Atomic uint64_t bytes, until_ns; } unusable[MAX_DEVICES];

static uint64_t reported_free(int device) {
    size_t free_bytes = 0, total_bytes = 0;
    CUdevice current = -1;
    bool is_known = DRIVER_CALL(cuCtxGetDevice, &current) == CUDA_SUCCESS && current == device &&
                    DRIVER_CALL(cuMemGetInfo_v2, &free_bytes, &total_bytes) == CUDA_SUCCESS;
    return is_known ? free_bytes : UNLIMITED;
}

void space_note_refusal(int device, uint64_t bytes) {
    uint64_t free_bytes = reported_free(device);
    if (free_bytes < bytes || free_bytes - bytes > MAX_UNUSABLE_BYTES)
        return;
    unusable[device].bytes =
        2 * (free_bytes - bytes) + DEVICE_PAGE; /* so that few refusals find it */
    unusable[device].until_ns = os_now_ns() + LESSON_NS;
}

uint64_t space_unusable(int device) {
    return os_now_ns() < unusable[device].until_ns ? unusable[device].bytes : 0;
}

uint64_t space_on_card(int device) {
    uint64_t free_bytes = reported_free(device);
    return free_bytes == UNLIMITED ? free_bytes : sub_sat(free_bytes, space_unusable(device));
}

static uint64_t committed_bytes(int account) {
    struct budget budget = accounts_read(account).budget;
    return budget_committed_bytes(&budget);
}

static uint64_t space_under(uint64_t limit_bytes, int device) {
    return min_u64(sub_sat(limit_bytes, committed_bytes(device)), space_on_card(device));
}

uint64_t space_under_both_limits(int device) {
    return space_under(accounts_resident_ceiling(device), device);
}

uint64_t space_under_hard_limit(int device) {
    return space_under(accounts_read(device).budget.limit_bytes, device);
}

uint64_t space_on_host(void) {
    return sub_sat(accounts_resident_ceiling(ACCOUNT_SPILLED), committed_bytes(ACCOUNT_SPILLED));
}

uint64_t space_in_caches(int device) {
    uint64_t cached_bytes[TIER_COUNT];
    usage_by_tier(device, cached_bytes);
    return tiers_total(cached_bytes);
}

uint64_t space_excess(int device) {
    return sub_sat(committed_bytes(device), accounts_resident_ceiling(device));
}

uint64_t space_shortfall(int device, uint64_t bytes) {
    return add_sat(sub_sat(bytes, space_under_both_limits(device)), space_excess(device));
}
