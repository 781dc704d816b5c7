#include "policy/host_cache.h"

#include <utlist.h>

#include "base/units.h"

/* The index of a size's bin. A larger size never has a lower one. */
static unsigned size_class_of(uint64_t size) {
    if (size < (1U << SIZE_CLASS_BITS))
        return (unsigned)size;
    unsigned dropped_bits = 63 - (unsigned)__builtin_clzll(size) - SIZE_CLASS_BITS;
    return (dropped_bits << SIZE_CLASS_BITS) + (unsigned)(size >> dropped_bits);
}

static size_t bucket_of(uint64_t address) {
    return address * UINT64_C(0x9e3779b97f4a7c15) >> (64 - RUN_BUCKET_BITS);
}

static void index_run(struct runs *runs, struct run *run) {
    unsigned bin = size_class_of(run->extent.length);
    DL_PREPEND2(runs->bins[bin], run, previous_alike, next_alike);
    runs->stocked[bin / 64] |= UINT64_C(1) << bin % 64;
    LL_PREPEND2(runs->by_start[bucket_of(run->extent.start)], run, next_by_start);
    LL_PREPEND2(runs->by_end[bucket_of(extent_end(run->extent))], run, next_by_end);
    runs->bytes += run->extent.length;
}

static void unindex_run(struct runs *runs, struct run *run) {
    unsigned bin = size_class_of(run->extent.length);
    DL_DELETE2(runs->bins[bin], run, previous_alike, next_alike);
    if (!runs->bins[bin])
        runs->stocked[bin / 64] &= ~(UINT64_C(1) << bin % 64);
    LL_DELETE2(runs->by_start[bucket_of(run->extent.start)], run, next_by_start);
    LL_DELETE2(runs->by_end[bucket_of(extent_end(run->extent))], run, next_by_end);
    runs->bytes -= run->extent.length;
}

/* Adds the newest run. False if the table is full. */
static bool runs_add(struct runs *runs, struct extent extent, bool front_is_colder) {
    if (runs->count == MAX_RUNS)
        return false;
    struct run *run = runs->spares ? runs->spares : &runs->all[runs->ever_used++];
    runs->spares = run->newer;
    *run = (struct run){extent, ++runs->uses, front_is_colder};
    DL_APPEND2(runs->oldest, run, older, newer);
    index_run(runs, run);
    runs->count++;
    return true;
}

/* The run keeps its age, or is removed if nothing is left. */
static void runs_shrink(struct runs *runs, struct run *run, struct extent rest) {
    unindex_run(runs, run);
    run->extent = rest;
    if (rest.length > 0) {
        index_run(runs, run);
        return;
    }
    DL_DELETE2(runs->oldest, run, older, newer);
    LL_PREPEND2(runs->spares, run, newer);
    runs->count--;
}

static struct run *runs_starting_at(const struct runs *runs, uint64_t address) {
    struct run *run = runs->by_start[bucket_of(address)];
    while (run && run->extent.start != address)
        run = run->next_by_start;
    return run;
}

static struct run *runs_ending_at(const struct runs *runs, uint64_t address) {
    struct run *run = runs->by_end[bucket_of(address)];
    while (run && extent_end(run->extent) != address)
        run = run->next_by_end;
    return run;
}

/* The first run of the lowest bin from `size_class` on that has any, or NULL. */
static struct run *runs_bin_from(const struct runs *runs, unsigned size_class) {
    uint64_t wanted = UINT64_MAX << size_class % 64;
    for (size_t word = size_class / 64; word < COUNT_OF(runs->stocked); word++) {
        uint64_t stocked = runs->stocked[word] & wanted;
        if (stocked)
            return runs->bins[64 * word + (size_t)__builtin_ctzll(stocked)];
        wanted = UINT64_MAX;
    }
    return NULL;
}

static struct run *runs_top_bin(const struct runs *runs) {
    for (size_t word = COUNT_OF(runs->stocked); word-- > 0;)
        if (runs->stocked[word])
            return runs->bins[64 * word + 63 - (size_t)__builtin_clzll(runs->stocked[word])];
    return NULL;
}

/* An eviction cuts at a multiple of this, to be worth a system call and split no huge page. */
#define CUT_STEP (2 * MIB)

enum {
    /* Bounds the cost of a lookup. The skipped runs are within 3% of those compared. */
    MAX_CANDIDATES_PER_BIN = 16
};

static struct extent cut(struct runs *runs, struct run *from, uint64_t length, bool at_front) {
    if (!from)
        return (struct extent){0};
    struct extent whole = from->extent;
    length = min_u64(length, whole.length);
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

static struct run *best_in_bin(struct run *first, uint64_t length) {
    struct run *best = first, *run = first;
    for (int seen = 0; run && seen < MAX_CANDIDATES_PER_BIN; seen++, run = run->next_alike)
        best = suits_better(run, best, length) ? run : best;
    return best;
}

/* Some runs in the request's own bin may be too short. All those in a higher bin fit. */
struct extent extents_take(struct runs *runs, uint64_t length) {
    unsigned size_class = size_class_of(length);
    struct run *best = best_in_bin(runs_bin_from(runs, size_class), length);
    if (best && best->extent.length < length)
        best = best_in_bin(runs_bin_from(runs, size_class + 1), length);
    return cut(runs, best, length, true);
}

struct extent extents_take_longest(struct runs *runs, uint64_t length) {
    return cut(runs, best_in_bin(runs_top_bin(runs), length), length, true);
}

struct extent extents_take_at(struct runs *runs, uint64_t start, uint64_t length) {
    return cut(runs, runs_starting_at(runs, start), length, true);
}

static struct extent cut_cold_end(struct runs *runs, struct run *from, uint64_t least) {
    struct extent whole = from->extent;
    if (least >= whole.length)
        return cut(runs, from, whole.length, true);
    uint64_t length = from->front_is_colder ? round_up(whole.start + least, CUT_STEP) - whole.start
                                            : least + (extent_end(whole) - least) % CUT_STEP;
    return cut(runs, from, length, from->front_is_colder);
}

struct extent extents_evict(struct runs *runs, uint64_t keep_bytes) {
    bool is_full = runs->count == MAX_RUNS;
    if (runs->bytes <= keep_bytes && !is_full)
        return (struct extent){0};
    uint64_t least = is_full ? UNLIMITED : runs->bytes - keep_bytes;
    return cut_cold_end(runs, runs->oldest, min_u64(least, EXTENTS_LONGEST_VICTIM - CUT_STEP));
}
