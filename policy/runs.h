/* The runs of free pages in the host cache, found by either end, by length and by age in a time
 * that does not grow with their number. A zeroed table is empty. Nothing here allocates, since the
 * caller is malloc. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "policy/size_class.h"

enum {
    MOST_RUNS = 1024, /* a server has some dozens */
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
    struct run *previous_alike, *next_alike; /* on its shelf, the last to be put there first */
    struct run *next_by_start, *next_by_end; /* in its buckets */
};

struct runs {
    size_t count, ever_used;
    uint64_t bytes, uses;
    struct run *oldest, *spares;
    uint64_t stocked[SIZE_CLASS_COUNT / 64]; /* a bit for each shelf that is not empty */
    struct run *shelves[SIZE_CLASS_COUNT];
    struct run *by_start[1 << RUN_BUCKET_BITS], *by_end[1 << RUN_BUCKET_BITS];
    struct run all[MOST_RUNS];
};

/* As the newest. False if the table is full. */
bool runs_add(struct runs *runs, struct extent extent, bool front_is_colder);

/* The run keeps its age. With nothing left, it is gone. */
void runs_shrink(struct runs *runs, struct run *run, struct extent rest);

/* These give NULL if there is none. */

struct run *runs_starting_at(const struct runs *runs, uint64_t address);
struct run *runs_ending_at(const struct runs *runs, uint64_t address);

/* The first run of the lowest shelf from `size_class` on that has any, or of the highest. */
struct run *runs_shelf_from(const struct runs *runs, unsigned size_class);
struct run *runs_top_shelf(const struct runs *runs);
