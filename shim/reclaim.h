/* Walks the ladder: measures the caches, and asks each for what the policy says.
 * Call these inside the gate. */
#pragma once

#include "policy/ladder.h"

bool reclaim_is_over_ceiling(void);

/* Releases until all caches together hold at most `keep_bytes`. `why` goes in the log. */
void reclaim(uint64_t keep_bytes, enum rung deepest, const char *why);
void reclaim_to_ceiling(enum rung deepest);

/* Releases this much, or all that there is. */
void reclaim_bytes(uint64_t bytes, enum rung deepest, const char *why);
