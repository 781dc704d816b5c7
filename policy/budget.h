/* What a process holds of one device, against its limit. The caller serialises access.
 *
 * An allocation first reserves the most that it can cost, so that two threads cannot both pass.
 * Afterwards it charges what it did cost, and drops the reservation. */
#pragma once

#include <stdint.h>

enum {
    MAX_DEVICES = 64,
    ANY_DEVICE = -1,
};

enum use {
    USE_PLAIN,
    USE_MOVABLE, /* plain to the program, but vramgov can spill it */
    USE_PITCHED,
    USE_MANAGED,
    USE_POOLS,
    USE_VIRTUAL,
    USE_ARRAYS,
    USE_GRAPHS,
    USE_LEAVING, /* freed in stream order, and not yet known to be gone */
    USE_COUNT,
};

struct bytes_by_use {
    uint64_t total_bytes;
    uint64_t bytes[USE_COUNT];
};

struct budget {
    uint64_t limit_bytes; /* or UNLIMITED */
    uint64_t reserved_bytes;
    struct bytes_by_use held, peak;
};

/* By how much `bytes` more would pass the limit. */
uint64_t budget_shortfall(const struct budget *budget, uint64_t bytes);

/* What is held or reserved. */
uint64_t budget_committed_bytes(const struct budget *budget);

/* Returns the shortfall, and reserves only if that is 0. */
uint64_t budget_try_reserve(struct budget *budget, uint64_t bytes);
void budget_unreserve(struct budget *budget, uint64_t bytes);

void budget_charge(struct budget *budget, enum use use, uint64_t bytes);
void budget_refund(struct budget *budget, enum use use, uint64_t bytes);

struct card {
    uint64_t total_bytes, free_bytes;
};

/* The card as the program should see it: no larger than the limit, and with no more free than the
 * real one can give. `own_cache_bytes` is what the program has freed and the driver has not. */
struct card budget_view(const struct budget *budget, struct card real, uint64_t own_cache_bytes);

/* A limit with the headroom that a caching allocator needs above its live peak, and no less
 * headroom than `overhead_bytes`. */
uint64_t budget_suggested_limit(uint64_t live_peak_bytes, uint64_t overhead_bytes);
