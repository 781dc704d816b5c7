/* Walks the ladder: measures the caches, and asks each for what the policy says.
 *
 * Call these inside the gate. Each step first quiesces the GPU, since a free may wait for queued
 * work; if that fails the rest is put off. When vramgov only observes, they release nothing. */
#pragma once

#include "policy/reclaim_order.h"

bool reclaim_is_over_ceiling(void);

/* For the worker. False if some of it was put off. */
bool reclaim_to_ceiling(enum urgency urgency);
bool reclaim_when_idle(void);

/* For a hook: holds the driver's pools, and with TIER_FRAMEWORK the framework, to the ceiling. What
 * that leaves in the own cache goes to the worker, or makes way for an allocation. */
void reclaim_others_to_ceiling(enum tier deepest);

/* For a hook, when this much is about to be allocated or has just been cached. Evicts no more than
 * that from the own cache, and only as far as the caches are over the ceiling. */
void reclaim_for_request(uint64_t bytes);

/* For a hook: evicts until the device holds no more than this, or its own cache is empty. */
void reclaim_own_cache_to(int device, uint64_t max_held_bytes);

/* For a hook: all of it, since little can be evicted until the capture ends. */
void reclaim_own_cache_before_capture(void);

/* For a hook: false if the block is still cached. */
bool reclaim_block(uint64_t address);

/* Releases this much from a device or from ANY_DEVICE, or all that there is. `why` is logged.
 * False if some of it was put off. */
bool reclaim_bytes(int device, uint64_t bytes, enum tier deepest, enum urgency urgency,
                   const char *why);
