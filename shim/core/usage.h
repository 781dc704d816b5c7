/* Measures how much is live and how much is cached. `device` may be ANY_DEVICE where it says so. */
#pragma once

#include "base/units.h"
#include "policy/reclaim_order.h"

/* What each tier of the ladder could release, on a device or on ANY_DEVICE. */
void usage_by_tier(int device, uint64_t cached_bytes[TIER_COUNT]);

/* The two add up to what the device's account holds. Here the gaps between a framework's tensors
 * count as cached, although no trim can release them. */
struct usage {
    uint64_t live_bytes, cached_bytes;
};

struct usage usage_of(int device);

/* The same in two steps, of which only the first makes driver calls. */
uint64_t usage_in_pools(int device);
struct usage usage_with_pools(int device, uint64_t pools_bytes);

/* The rest is safe in every phase. The first takes in host memory. */
uint64_t usage_of_all_caches(void);
/* What has gone back to the driver or the kernel so far, from every kind of memory. */
uint64_t usage_released_bytes(void);
/* False for MLX on the CPU without the host library: it frees to malloc, which may keep that. */
bool usage_sees_releases(void);
struct units_text usage_show_released(uint64_t bytes); /* a size, or "an unknown amount" */
/* These name a cache that is out of sight, and so counts as live: on the back end's devices, and in
 * host memory. NULL if none is known. */
const char *usage_hidden_cache(void);
const char *usage_hidden_host_cache(void);
