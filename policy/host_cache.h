/* The cache of host memory: which free pages serve a request, and which are evicted. Pages can be
 * split and joined at no cost, so one large block serves many small ones, and the other way round.
 *
 * Runs of free pages are indexed by start, end, length and age. Nothing here allocates, since the
 * caller is malloc. A zeroed struct is empty. The caller serialises access. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/units.h"

enum {
    SIZE_CLASS_BITS = 5, /* 32 bins for each power of two, so that a bin spans at most 3% */
    SIZE_CLASS_COUNT = (65 - SIZE_CLASS_BITS) << SIZE_CLASS_BITS,
    MAX_RUNS = 1024, /* a server has some dozens */
    RUN_BUCKET_BITS = 11,
};

struct extent {
    uint64_t start, length; /* a length of 0 means no extent */
};

static inline uint64_t extent_end(struct extent extent) {
    return extent.start + extent.length;
}

struct run {
    struct extent extent;
    uint64_t last_use;
    bool front_is_colder;

    struct run *older, *newer;
    struct run *previous_alike, *next_alike; /* in its bin, newest first */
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

/* The most that one eviction takes, since the kernel blocks other threads' mappings meanwhile. */
#define EXTENTS_LONGEST_VICTIM (16 * MIB)

/* Caches `freed`, joined to any adjacent runs. False if the table is full. */
bool extents_add(struct runs *runs, struct extent freed);

/* Takes `length` from the front of the best fit, if any run is long enough. */
struct extent extents_take(struct runs *runs, uint64_t length);

/* Takes up to `length` from one of the longest runs, for the caller to grow. */
struct extent extents_take_longest(struct runs *runs, uint64_t length);

/* Takes up to `length` from the run that begins at `start`. */
struct extent extents_take_at(struct runs *runs, uint64_t start, uint64_t length);

/* Takes the next piece to evict, or nothing once at most `keep_bytes` are cached. */
struct extent extents_evict(struct runs *runs, uint64_t keep_bytes);
