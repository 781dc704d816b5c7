#include "shim/core/usage.h"

#include "base/units.h"
#include "policy/budget.h"
#include "policy/reclaim_order.h"
#include "shim/core/accounts.h"
#include "shim/core/adapters.h"
#include "shim/core/backend.h"
#include "shim/core/blocks.h"
#include "shim/core/hidden_caches.h"
#include "shim/core/lifecycle.h"
#include "shim/core/stats.h"
#include "shim/service/service.h"

uint64_t usage_in_pools(int device) {
    const struct foreign_cache *pools = &lifecycle_backend()->pools;
    return pools->cached_bytes ? pools->cached_bytes(device) : 0;
}

void usage_by_tier(int device, uint64_t cached_bytes[TIER_COUNT]) {
    cached_bytes[TIER_OWN_CACHE] = blocks_cached_bytes(device);
    cached_bytes[TIER_POOLS] = usage_in_pools(device);
    cached_bytes[TIER_FRAMEWORK] = FRAMEWORK_CACHES.cached_bytes(device);
}

struct usage usage_of(int device) {
    return usage_with_pools(device, usage_in_pools(device));
}

struct usage usage_with_pools(int device, uint64_t pools_bytes) {
    uint64_t cached = blocks_cached_bytes(device) + pools_bytes + adapters_unused_bytes(device);
    uint64_t held = accounts_held_bytes(device);
    return (struct usage){sub_sat(held, cached), min_u64(held, cached)};
}

uint64_t usage_released_bytes(void) {
    struct host_usage host;
    host_memory_measure(&host);
    return stats_released_bytes() + host.released_bytes;
}

bool usage_sees_releases(void) {
    return !stats.has_trimmed_framework || !lifecycle_backend()->provisional ||
           host_memory_is_adopted();
}

struct units_text usage_show_released(uint64_t bytes) {
    return usage_sees_releases() ? units_size(bytes) : (struct units_text){"an unknown amount"};
}

uint64_t usage_of_all_caches(void) {
    struct host_usage host;
    host_memory_measure(&host);
    if (lifecycle_phase() != PHASE_GOVERNING)
        return host.cached_bytes;
    return host.cached_bytes + blocks_cached_bytes(ANY_DEVICE) + usage_in_pools(ANY_DEVICE) +
           adapters_unused_bytes(ANY_DEVICE);
}

const char *usage_hidden_cache(void) {
    const struct backend *backend = lifecycle_is_forked_child() ? NULL : lifecycle_backend();
    if (!backend)
        return NULL;
    const char *name = backend->hidden_cache ? backend->hidden_cache() : NULL;
    return name || !adapters_miss_cache() ? name : "the program's cache";
}

const char *usage_hidden_host_cache(void) {
    bool is_on_cpu = lifecycle_is_governing() && lifecycle_backend()->provisional;
    const char *name = is_on_cpu ? usage_hidden_cache() : NULL;
    return name ? name : hidden_caches_hidden_host_cache();
}
