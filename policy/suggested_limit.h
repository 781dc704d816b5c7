/* The limit that VRAMGOV_MODE=observe suggests. */
#pragma once

#include "base/units.h"

/* Small tensors pin PyTorch's large segments. With random shapes, up to 6% of requests failed at a
 * headroom of 30%, hardly any at 50%, and none at 60%. */
#define SUGGESTED_HEADROOM_PERCENT 60
#define SUGGESTED_LIMIT_STEP (64 * MIB)

/* The live peak plus the headroom that a caching allocator needs, or plus `overhead_bytes` if that
 * is more. */
static inline uint64_t suggested_limit(uint64_t live_peak_bytes, uint64_t overhead_bytes) {
    uint64_t headroom_bytes = live_peak_bytes * SUGGESTED_HEADROOM_PERCENT / 100;
    return round_up(live_peak_bytes + max_u64(headroom_bytes, overhead_bytes),
                    SUGGESTED_LIMIT_STEP);
}
