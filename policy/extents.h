/* The cache of host memory: runs of free pages, least recently used out. The caller serialises
 * access. A zeroed one is empty.
 *
 * A driver's block can only be kept whole, but pages can be cut and joined for nothing. So one
 * large request's memory serves many small ones, and the other way round. Nothing here allocates,
 * since the caller is malloc. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "policy/units.h"

#define HUGE_PAGE (2 * MIB)

enum {
    /* Every operation looks at them all. A server has some dozens. */
    MOST_EXTENTS = 1024
};

struct extent {
    uint64_t start, length; /* a length of 0 is none */
};

static inline uint64_t extent_end(struct extent extent) {
    return extent.start + extent.length;
}

struct extents {
    struct cached_extent {
        struct extent extent;
        uint64_t last_use;
        bool front_is_colder;
    } all[MOST_EXTENTS];
    size_t count;
    uint64_t cached_bytes, uses;
};

/* Joins it to its neighbours. False if there is no room for it. */
bool extents_add(struct extents *extents, struct extent freed);

/* `length` from the front of the tightest fit. Failing that the largest, if it is worth growing. */
struct extent extents_take(struct extents *extents, uint64_t length);

/* Up to `length` from the extent that begins at `start`. */
struct extent extents_take_at(struct extents *extents, uint64_t start, uint64_t length);

/* Takes out the next piece that must go for no more than `keep_bytes` to stay, if any must. */
struct extent extents_evict(struct extents *extents, uint64_t keep_bytes);

/* What the cache may hold: no more than the ceiling, and not so much that it raises the peak. */
uint64_t extents_allowance(uint64_t ceiling_bytes, uint64_t live_bytes, uint64_t live_peak_bytes);
