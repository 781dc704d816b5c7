#include "policy/extents.h"

/* An eviction cuts at a multiple of this. So it is worth its system call, and breaks up no huge
 * page that the system or the program has asked for. */
#define CUT_STEP (2 * MIB)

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
    return cut(runs, best, length, true);
}

struct extent extents_take_longest(struct runs *runs, uint64_t length) {
    return cut(runs, best_on_shelf(runs_top_shelf(runs), length), length, true);
}

struct extent extents_take_at(struct runs *runs, uint64_t start, uint64_t length) {
    return cut(runs, runs_starting_at(runs, start), length, true);
}

static struct extent cut_cold_end(struct runs *runs, struct run *from, uint64_t least) {
    struct extent whole = from->extent;
    if (least >= whole.length)
        return cut(runs, from, whole.length, true);
    uint64_t length = from->front_is_colder
                          ? units_round_up(whole.start + least, CUT_STEP) - whole.start
                          : least + (extent_end(whole) - least) % CUT_STEP;
    return cut(runs, from, length, from->front_is_colder);
}

struct extent extents_evict(struct runs *runs, uint64_t keep_bytes) {
    bool is_full = runs->count == MOST_RUNS;
    if (runs->bytes <= keep_bytes && !is_full)
        return (struct extent){0};
    uint64_t least = is_full ? UNLIMITED : runs->bytes - keep_bytes;
    return cut_cold_end(runs, runs->oldest, units_least(least, EXTENTS_LONGEST_VICTIM - CUT_STEP));
}
