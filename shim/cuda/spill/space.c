#include "shim/cuda/spill/space.h"

#include <stdatomic.h>

#include "shim/accounts.h"
#include "shim/adapters.h"
#include "shim/cuda/backend.h"
#include "shim/cuda/driver.h"
#include "shim/os/os.h"
#include "shim/usage.h"

/* A refusal with more than this to spare has another cause. */
#define MOST_UNUSABLE_BYTES (256 * MIB)

/* It may also have been a neighbour's doing, so the lesson is soon forgotten. */
#define LESSON_NS (2 * SECOND)

static struct { _Atomic uint64_t bytes, until_ns; } unusable[MOST_DEVICES];

static uint64_t reported_free(int device) {
    size_t free_bytes = 0, total_bytes = 0;
    CUdevice current = -1;
    bool is_known = DRIVER_CALL(cuCtxGetDevice, &current) == CUDA_SUCCESS && current == device &&
                    DRIVER_CALL(cuMemGetInfo_v2, &free_bytes, &total_bytes) == CUDA_SUCCESS;
    return is_known ? free_bytes : UNLIMITED;
}

void space_note_refusal(int device, uint64_t bytes) {
    uint64_t free_bytes = reported_free(device);
    if (free_bytes < bytes || free_bytes - bytes > MOST_UNUSABLE_BYTES)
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
    return free_bytes == UNLIMITED ? free_bytes : units_minus(free_bytes, space_unusable(device));
}

static uint64_t committed_bytes(int account) {
    struct budget budget = accounts_read(account).budget;
    return budget_committed_bytes(&budget);
}

static uint64_t space_under(uint64_t limit_bytes, int device) {
    return units_least(units_minus(limit_bytes, committed_bytes(device)), space_on_card(device));
}

uint64_t space_under_both_limits(int device) {
    return space_under(accounts_resident_ceiling(device), device);
}

uint64_t space_under_hard_limit(int device) {
    return space_under(accounts_read(device).budget.limit_bytes, device);
}

uint64_t space_on_host(void) {
    return units_minus(accounts_resident_ceiling(ACCOUNT_SPILLED),
                       committed_bytes(ACCOUNT_SPILLED));
}

uint64_t space_in_caches(int device) {
    uint64_t cached_bytes[RUNG_COUNT];
    usage_by_rung(device, cached_bytes);
    return ladder_total(cached_bytes);
}

uint64_t space_excess(int device) {
    return units_minus(committed_bytes(device), accounts_resident_ceiling(device));
}

uint64_t space_shortfall(int device, uint64_t bytes) {
    return units_plus(units_minus(bytes, space_under_both_limits(device)), space_excess(device));
}
