/* What the cache of host memory gives out, and what it evicts. The caller serialises access.
 *
 * A driver's block can only be kept whole, but pages can be cut and joined for nothing. So one
 * large request's memory serves many small ones, and the other way round. */
#pragma once

#include "policy/runs.h"
#include "policy/units.h"

/* The most that one eviction takes. The kernel holds up other threads' mappings meanwhile. */
#define EXTENTS_LONGEST_VICTIM (16 * MIB)

/* Joins it to its neighbours. False if there is no room for it. */
bool extents_add(struct runs *runs, struct extent freed);

/* `length` from the front of the tightest fit, if there is one. */
struct extent extents_take(struct runs *runs, uint64_t length);

/* One of the longest runs, or `length` of it, for the caller to grow. */
struct extent extents_take_longest(struct runs *runs, uint64_t length);

/* Up to `length` from the extent that begins at `start`. */
struct extent extents_take_at(struct runs *runs, uint64_t start, uint64_t length);

/* Takes out the next piece that must go for no more than `keep_bytes` to stay, if any must. */
struct extent extents_evict(struct runs *runs, uint64_t keep_bytes);
