/* Walks the ladder: measures the caches, and asks each for what the policy says.
 * Call these inside the gate. When vramgov only observes, they release nothing. */
#pragma once

#include "policy/budget.h"
#include "policy/ladder.h"

bool reclaim_is_over_ceiling(void);
void reclaim_to_ceiling(enum rung deepest);
/* The same with the own cache alone, which costs a few loads while there is no other. */
void reclaim_after_caching(void);
void reclaim_when_idle(void);

/* Releases this much from a device or from ANY_DEVICE, or all that there is. `why` is logged. */
void reclaim_bytes(int device, uint64_t bytes, enum rung deepest, const char *why);
