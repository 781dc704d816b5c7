/* The heartbeat on CUDA. Ordinary device memory is never paged out, so a beat brings back only what
 * can be away: spilled blocks, and the program's managed memory. */
#include <stdint.h>
#include <stdlib.h>

#include "base/units.h"
#include "base/uuid.h"
#include "config/settings.h"
#include "os/os.h"
#include "policy/lru.h"
#include "shim/backends/cuda/driver/api.h"
#include "shim/backends/cuda/driver/driver.h"
#include "shim/backends/cuda/hooks.h"
#include "shim/backends/cuda/recency/recency.h"
#include "shim/backends/cuda/spill/spill.h"
#include "shim/core/blocks.h"
#include "shim/runtime/config.h"
#include "shim/runtime/log.h"

static bool is_recent(struct block_facts block) {
    uint64_t used_ns = access_latest(block.address, block.size);
    return used_ns > 0 && add_sat(used_ns, config()->keep_alive_ns) >= os_now_ns();
}

static bool is_sent_elsewhere(struct block_facts block, CUmem_range_attribute attribute) {
    int place = CU_DEVICE_INVALID;
    return DRIVER_CALL(cuMemRangeGetAttribute, &place, sizeof place, attribute, block.address,
                       block.size) != CUDA_SUCCESS ||
           (place != CU_DEVICE_INVALID && place != block.device);
}

/* Prefetches only into free memory, or two neighbours would evict each other at every beat. The
 * driver does not say how much of a range is resident, so all of it counts against
 * `taken_bytes`. */
static void prefetch_in_context(struct block_facts block, uint64_t *taken_bytes) {
    size_t free_bytes = 0, total_bytes = 0;
    CUstream stream = NULL;
    if (cuda_device_attribute(block.device, CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS) <= 0 ||
        is_sent_elsewhere(block, CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION) ||
        is_sent_elsewhere(block, CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION) ||
        DRIVER_CALL(cuMemGetInfo_v2, &free_bytes, &total_bytes) != CUDA_SUCCESS ||
        *taken_bytes + block.footprint > free_bytes ||
        DRIVER_CALL(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING) != CUDA_SUCCESS)
        return;
    if (DRIVER_CALL(cuMemPrefetchAsync, block.address, block.size, block.device, stream) ==
        CUDA_SUCCESS)
        *taken_bytes += block.footprint;
    DRIVER_CALL(cuStreamDestroy_v2, stream);
}

/* Returns how many managed blocks there are. */
static size_t prefetch_managed(void) {
    size_t most = blocks_list(USE_MANAGED, NULL, 0);
    struct block_facts *blocks = most > 0 ? malloc(most * sizeof *blocks) : NULL;
    size_t count = blocks ? min_u64(most, blocks_list(USE_MANAGED, blocks, most)) : 0;
    uint64_t taken_bytes[MAX_DEVICES] = {0};
    for (size_t i = 0; i < count; i++) {
        if (!is_recent(blocks[i]) || contexts_push(blocks[i].owner) != CUDA_SUCCESS)
            continue;
        prefetch_in_context(blocks[i], &taken_bytes[blocks[i].device]);
        contexts_pop();
    }
    free(blocks);
    return most;
}

void heartbeat_beat(void) {
    static bool has_found_any;
    if (spill_is_asleep())
        return;
    spill_note_beat();
    has_found_any |= prefetch_managed() > 0 || config_wants_spill();
    if (!has_found_any)
        LOG_ONCE(LOG_WARN, "residency",
                 "the heartbeat has nothing to keep resident so far: CUDA never pages out ordinary "
                 "memory, the program has no managed memory, and spill is off");
    LOG(LOG_TRACE, "beat", "looked for memory to bring back");
}
