/* Sorts sizes onto bins: 32 for each power of two, so that a bin spans at most 3%. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/units.h"

enum {
    SIZE_CLASS_BITS = 5,
    SIZE_CLASS_COUNT = (65 - SIZE_CLASS_BITS) << SIZE_CLASS_BITS,
};

/* Grows with the size, by one at a time. */
static inline unsigned size_class_of(uint64_t size) {
    if (size < (1U << SIZE_CLASS_BITS))
        return (unsigned)size;
    unsigned dropped_bits = 63 - (unsigned)__builtin_clzll(size) - SIZE_CLASS_BITS;
    return (dropped_bits << SIZE_CLASS_BITS) + (unsigned)(size >> dropped_bits);
}

/* The runs of free pages in the host cache, found by either end, by length and by age in a time
 * that does not grow with their number. A zeroed table is empty. Nothing here allocates, since the
 * caller is malloc. */

enum {
    MAX_RUNS = 1024, /* a server has some dozens */
    RUN_BUCKET_BITS = 11,
};

struct extent {
    uint64_t start, length; /* a length of 0 is none */
};

static inline uint64_t extent_end(struct extent extent) {
    return extent.start + extent.length;
}

struct run {
    struct extent extent;
    uint64_t last_use;
    bool front_is_colder;

    struct run *older, *newer;
    struct run *previous_alike, *next_alike; /* on its bin, the last to be put there first */
    struct run *next_by_start, *next_by_end; /* in its buckets */
};

struct runs {
    size_t count, ever_used;
    uint64_t bytes, uses;
    struct run *oldest, *spares;
    uint64_t stocked[SIZE_CLASS_COUNT / 64]; /* a bit for each bin that is not empty */
    struct run *bins[SIZE_CLASS_COUNT];
    struct run *by_start[1 << RUN_BUCKET_BITS], *by_end[1 << RUN_BUCKET_BITS];
    struct run all[MAX_RUNS];
};

/* As the newest. False if the table is full. */
bool runs_add(struct runs *runs, struct extent extent, bool front_is_colder);

/* The run keeps its age. With nothing left, it is gone. */
void runs_shrink(struct runs *runs, struct run *run, struct extent rest);

/* These give NULL if there is none. */

struct run *runs_starting_at(const struct runs *runs, uint64_t address);
struct run *runs_ending_at(const struct runs *runs, uint64_t address);

/* The first run of the lowest bin from `size_class` on that has any, or of the highest. */
struct run *runs_bin_from(const struct runs *runs, unsigned size_class);
struct run *runs_top_bin(const struct runs *runs);

/* What the cache of host memory gives out, and what it evicts. The caller serialises access.
 *
 * A driver's block can only be kept whole, but pages can be cut and joined for nothing. So one
 * large request's memory serves many small ones, and the other way round. */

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
