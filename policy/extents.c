#include "policy/extents.h"

/* Without it, the odd pieces between live blocks would be evicted and mapped again all the time. */
#define HEADROOM (4 * HUGE_PAGE)

enum {
    /* Bounds the cost of a lookup. What it passes over is within 3% of what it has seen. */
    MOST_CANDIDATES_PER_SHELF = 16
};

static struct extent cut(struct runs *runs, struct run *from, uint64_t length, bool at_front) {
    if (!from)
        return (struct extent){0};
    struct extent whole = from->extent;
    length = units_least(length, whole.length);
    runs_shrink(runs, from,
                (struct extent){whole.start + (at_front ? length : 0), whole.length - length});
    return (struct extent){at_front ? whole.start : extent_end(whole) - length, length};
}

bool extents_add(struct runs *runs, struct extent freed) {
    struct run *after = runs_starting_at(runs, extent_end(freed));
    uint64_t use_after = after ? after->last_use : NEVER;
    freed.length += cut(runs, after, UNLIMITED, true).length;

    struct run *before = runs_ending_at(runs, freed.start);
    bool front_is_colder = before && before->last_use < use_after;
    uint64_t length_before = cut(runs, before, UNLIMITED, true).length;
    struct extent joined = {freed.start - length_before, freed.length + length_before};
    return runs_add(runs, joined, front_is_colder);
}

static bool suits_better(const struct run *a, const struct run *b, uint64_t length) {
    if (a->extent.length == b->extent.length)
        return a->last_use > b->last_use;
    bool both_fit = a->extent.length >= length && b->extent.length >= length;
    return both_fit ? a->extent.length < b->extent.length : a->extent.length > b->extent.length;
}

static struct run *best_on_shelf(struct run *first, uint64_t length) {
    struct run *best = first, *run = first;
    for (int seen = 0; run && seen < MOST_CANDIDATES_PER_SHELF; seen++, run = run->next_alike)
        best = suits_better(run, best, length) ? run : best;
    return best;
}

/* Some runs on the request's own shelf may be too short. All those on a higher one fit. */
struct extent extents_take(struct runs *runs, uint64_t length) {
    unsigned size_class = size_class_of(length);
    struct run *best = best_on_shelf(runs_shelf_from(runs, size_class), length);
    if (best && best->extent.length < length)
        best = best_on_shelf(runs_shelf_from(runs, size_class + 1), length);
    if (!best)
        best = best_on_shelf(runs_top_shelf(runs), length);
    bool is_of_use = best && best->extent.length >= units_least(length, HUGE_PAGE);
    return cut(runs, is_of_use ? best : NULL, length, true);
}

struct extent extents_take_at(struct runs *runs, uint64_t start, uint64_t length) {
    return cut(runs, runs_starting_at(runs, start), length, true);
}

/* The cut is moved on to the edge of a huge page, so that none is broken up for it. */
static struct extent cut_cold_end(struct runs *runs, struct run *from, uint64_t least) {
    struct extent whole = from->extent;
    if (least >= whole.length)
        return cut(runs, from, whole.length, true);
    uint64_t length = from->front_is_colder
                          ? units_round_up(whole.start + least, HUGE_PAGE) - whole.start
                          : least + (extent_end(whole) - least) % HUGE_PAGE;
    return cut(runs, from, length, from->front_is_colder);
}

struct extent extents_evict(struct runs *runs, uint64_t keep_bytes) {
    bool is_full = runs->count == MOST_RUNS;
    if (runs->bytes <= keep_bytes && !is_full)
        return (struct extent){0};
    return cut_cold_end(runs, runs->oldest, is_full ? UNLIMITED : runs->bytes - keep_bytes);
}

uint64_t extents_allowance(uint64_t ceiling_bytes, uint64_t live_bytes, uint64_t live_peak_bytes) {
    return units_least(ceiling_bytes, units_minus(live_peak_bytes, live_bytes) + HEADROOM);
}
