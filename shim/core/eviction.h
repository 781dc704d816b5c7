/* Gives blocks of the own cache back to the driver, oldest first. A free may wait for queued work,
 * so the GPU is quiesced for it. */
#pragma once

#include "base/compiler.h"
#include "shim/core/reclaim.h"

extern const struct reclaimer OWN_CACHE_RECLAIMER;

/* Waits until the driver has whatever another thread is evicting. */
COLD void eviction_await(void);

/* Call these from a hook, inside the gate. eviction_of_block is false if the block is still cached.
 * eviction_before_capture evicts everything, since little can be evicted during a capture. */
bool eviction_of_block(uint64_t address);
void eviction_before_capture(void);
