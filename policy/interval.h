/* A stretch of the process's life, in stamps that only grow. Both ends belong to it. */
#pragma once

#include "policy/units.h"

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
    return (struct interval){units_least(a.first, b.first), units_most(a.last, b.last)};
}
