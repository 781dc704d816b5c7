/* Sorted arrays of address ranges, and intervals of logical time. A zeroed struct is empty. The
 * caller serialises access. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/units.h"

struct range {
    uint64_t start, end;
};

struct ranges {
    struct range *sorted; /* by start */
    size_t count, capacity;
};

/* Ranges may overlap, and each byte counts once. `new_bytes` is set to the bytes that no other
 * range covers. False if there is no host memory. */
bool ranges_add(struct ranges *ranges, struct range range, uint64_t *new_bytes);

/* The longest range that starts exactly there, or an empty one. */
struct range ranges_largest_at(const struct ranges *ranges, uint64_t start);

/* Removes a range that was added. Returns the bytes that are no longer covered. */
uint64_t ranges_remove(struct ranges *ranges, struct range range);

/* Which handle is mapped where. */

struct mapping {
    struct range range;
    uint64_t handle;
    uint64_t stamp; /* when it was made */
};

struct mappings {
    struct mapping *sorted; /* any two ranges are equal or disjoint */
    size_t count, capacity;
};

/* False if there is no host memory. */
bool mappings_add(struct mappings *mappings, struct mapping mapping);

bool mappings_has(const struct mappings *mappings, struct range range, uint64_t handle);

/* Removes one mapping that overlaps `range` and is older than `stamp`. False if there is none. */
bool mappings_take(struct mappings *mappings, struct range range, uint64_t stamp,
                   struct mapping *taken);

/* An interval of logical time, which includes both ends. */

struct interval {
    uint64_t first, last; /* a zeroed interval is empty */
};

static inline bool interval_is_empty(struct interval interval) {
    return interval.last == 0;
}

static inline bool interval_overlaps(struct interval a, struct interval b) {
    return !interval_is_empty(a) && !interval_is_empty(b) && a.first <= b.last && b.first <= a.last;
}

/* The shortest interval that contains both. */
static inline struct interval interval_hull(struct interval a, struct interval b) {
    if (interval_is_empty(a) || interval_is_empty(b))
        return interval_is_empty(a) ? b : a;
    return (struct interval){min_u64(a.first, b.first), max_u64(a.last, b.last)};
}
