#include "shim/core/accounts.h"

#include <stdatomic.h>

#include "base/units.h"
#include "base/uuid.h"
#include "config/limit_list.h"
#include "config/settings.h"
#include "policy/budget.h"
#include "shim/runtime/config.h"
#include "shim/runtime/latch.h"

/* Nothing that takes another lock is called while it is held. */
static struct latch latch;
static struct account accounts[ACCOUNT_COUNT] = {
    [ACCOUNT_PINNED].budget.limit_bytes = UNLIMITED,
    [ACCOUNT_IMPORTED].budget.limit_bytes = UNLIMITED,
};
static atomic_bool is_open[MAX_DEVICES], is_limited[ACCOUNT_COUNT], is_bounded[MAX_DEVICES];
static atomic_bool has_seen_driver_caches;
static bool is_lifted[MAX_DEVICES];
static _Thread_local uint64_t refunded_bytes;

static struct budget *locked(int account) {
    latch_take(&latch);
    return &accounts[account].budget;
}

static void unlock(void) {
    latch_drop(&latch);
}

static void apply_limits(int device) {
    struct account *account = &accounts[device];
    const struct settings *settings = config();
    struct share hard = limit_list_share(&settings->limits, device, &account->uuid);
    struct share resident = limit_list_share(&settings->resident_limits, device, &account->uuid);
    account->limit_bytes = units_share_of(hard, account->capacity_bytes);
    account->resident_limit_bytes =
        is_lifted[device] ? UNLIMITED : units_share_of(resident, account->capacity_bytes);
    account->budget.limit_bytes = settings->mode == MODE_ENFORCE ? account->limit_bytes : UNLIMITED;
    is_limited[device] = account->budget.limit_bytes != UNLIMITED;
    is_bounded[device] = is_limited[device] || account->resident_limit_bytes != UNLIMITED;
}

bool accounts_open(int device, const struct uuid *uuid, uint64_t capacity_bytes) {
    locked(device);
    bool is_new = !is_open[device];
    if (is_new) {
        accounts[device] = (struct account){.uuid = *uuid, .capacity_bytes = capacity_bytes};
        apply_limits(device);
    }
    is_open[device] = true;
    unlock();
    return is_new;
}

bool accounts_is_open(int device) {
    return is_open[device];
}

void accounts_apply_limits(void) {
    for (int device = 0; device < MAX_DEVICES; device++) {
        locked(device);
        if (is_open[device])
            apply_limits(device);
        unlock();
    }
}

int accounts_find(const struct uuid *uuid) {
    for (int device = 0; device < MAX_DEVICES; device++)
        if (is_open[device] && uuid_starts_with(&accounts[device].uuid, uuid))
            return device;
    return ANY_DEVICE;
}

bool accounts_is_limited(int account) {
    return is_limited[account];
}

bool accounts_is_bounded(int device) {
    return is_bounded[device];
}

bool accounts_have_seen_driver_caches(void) {
    return has_seen_driver_caches;
}

bool accounts_are_unlocked(void) {
    return !latch.is_taken;
}

void accounts_unlock_in_child(void) {
    unlock();
}

uint64_t accounts_held_bytes(int account) {
    uint64_t bytes = locked(account)->held.total_bytes;
    unlock();
    return bytes;
}

void accounts_limit_spill(uint64_t bytes) {
    locked(ACCOUNT_SPILLED)->limit_bytes = bytes;
    unlock();
}

struct account accounts_read(int account) {
    locked(account);
    struct account copy = accounts[account];
    unlock();
    return copy;
}

uint64_t accounts_shortfall(int account, uint64_t bytes) {
    uint64_t shortfall = budget_shortfall(locked(account), bytes);
    unlock();
    return shortfall;
}

uint64_t accounts_try_reserve(int account, uint64_t bytes) {
    uint64_t shortfall = budget_try_reserve(locked(account), bytes);
    unlock();
    return shortfall;
}

static uint64_t resident_ceiling(int device) {
    const struct account *account = &accounts[device];
    return min_u64(account->budget.limit_bytes,
                   device < MAX_DEVICES ? account->resident_limit_bytes : UNLIMITED);
}

uint64_t accounts_resident_ceiling(int device) {
    locked(device);
    uint64_t bytes = resident_ceiling(device);
    unlock();
    return bytes;
}

void accounts_lift_resident_limit(int device) {
    locked(device);
    is_lifted[device] = true;
    accounts[device].resident_limit_bytes = UNLIMITED;
    unlock();
}

bool accounts_try_reserve_resident(int device, uint64_t bytes) {
    struct budget *budget = locked(device);
    bool fits = add_sat(budget_committed_bytes(budget), bytes) <= resident_ceiling(device) &&
                budget_try_reserve(budget, bytes) == 0;
    unlock();
    return fits;
}

void accounts_unreserve(int account, uint64_t bytes) {
    if (bytes == 0)
        return;
    budget_unreserve(locked(account), bytes);
    unlock();
}

static void charge(struct budget *budget, enum use use, uint64_t bytes) {
    if (use == USE_POOLS || use == USE_GRAPHS || use == USE_LEAVING)
        has_seen_driver_caches = true;
    budget_charge(budget, use, bytes);
}

void accounts_charge(int account, enum use use, uint64_t bytes) {
    charge(locked(account), use, bytes);
    unlock();
}

void accounts_settle(int account, uint64_t reserved_bytes, enum use use, uint64_t bytes) {
    struct budget *budget = locked(account);
    budget_unreserve(budget, reserved_bytes);
    charge(budget, use, bytes);
    unlock();
}

void accounts_refund(int account, enum use use, uint64_t bytes) {
    budget_refund(locked(account), use, bytes);
    unlock();
    refunded_bytes += use == USE_LEAVING ? 0 : bytes; /* which the program itself had freed */
}

uint64_t accounts_mark_refunds(void) {
    return refunded_bytes;
}

uint64_t accounts_take_refunds(uint64_t mark) {
    uint64_t bytes = refunded_bytes - mark;
    refunded_bytes = mark;
    return bytes;
}

void accounts_restate(int account, enum use use, uint64_t *charged_bytes, uint64_t now_bytes) {
    if (now_bytes > *charged_bytes)
        accounts_charge(account, use, now_bytes - *charged_bytes);
    else if (now_bytes < *charged_bytes)
        accounts_refund(account, use, *charged_bytes - now_bytes);
    *charged_bytes = now_bytes;
}

void accounts_refund_later(int account, enum use use, uint64_t bytes) {
    struct budget *budget = locked(account);
    budget_refund(budget, use, bytes);
    if (budget->limit_bytes != UNLIMITED)
        charge(budget, USE_LEAVING, bytes);
    unlock();
}

void accounts_note_card(int device, struct card real) {
    uint64_t held_bytes = locked(device)->held.total_bytes;
    accounts[device].outside_bytes = sub_sat(real.total_bytes, real.free_bytes + held_bytes);
    unlock();
}
