#include "policy/reclaim_order.h"

#include "base/units.h"

/* What a framework releases lands in the own cache or in a pool, so those two are asked again
 * afterwards. The own cache evicts the oldest of those blocks and keeps the rest. */
static const enum tier ORDER[] = {TIER_OWN_CACHE, TIER_POOLS, TIER_FRAMEWORK, TIER_OWN_CACHE,
                                  TIER_POOLS};

uint64_t tiers_total(const uint64_t cached_bytes[GPU_CACHE_COUNT]) {
    uint64_t total = 0;
    for (int tier = 0; tier < GPU_CACHE_COUNT; tier++)
        total += cached_bytes[tier];
    return total;
}

/* Emptying asks even a tier that reports nothing: a framework's figure is an estimate. */
static uint64_t wanted_from(const struct reclaim_order *order,
                            const uint64_t cached_bytes[GPU_CACHE_COUNT], enum tier tier) {
    if (order->keep_bytes == 0)
        return UNLIMITED;
    uint64_t total = tiers_total(cached_bytes);
    uint64_t excess = sub_sat(total, order->keep_bytes);
    return excess < cached_bytes[tier] ? excess : cached_bytes[tier];
}

bool reclaim_order_next(struct reclaim_order *order, const uint64_t cached_bytes[GPU_CACHE_COUNT],
                        struct reclaim_step *step) {
    while (order->position < COUNT_OF(ORDER)) {
        enum tier tier = ORDER[order->position++];
        /* The second round is only for what the framework releases. */
        if (tier == TIER_FRAMEWORK && !(order->tiers & FROM_FRAMEWORK))
            return false;
        *step = (struct reclaim_step){tier, wanted_from(order, cached_bytes, tier)};
        if (step->bytes > 0 && order->tiers & 1U << tier)
            return true;
    }
    return false;
}
