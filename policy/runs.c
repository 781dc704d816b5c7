#include "policy/runs.h"

#include <utlist.h>

#include "policy/units.h"

static size_t bucket_of(uint64_t address) {
    return address * UINT64_C(0x9e3779b97f4a7c15) >> (64 - RUN_BUCKET_BITS);
}

static void file(struct runs *runs, struct run *run) {
    unsigned shelf = size_class_of(run->extent.length);
    DL_PREPEND2(runs->shelves[shelf], run, previous_alike, next_alike);
    runs->stocked[shelf / 64] |= UINT64_C(1) << shelf % 64;
    LL_PREPEND2(runs->by_start[bucket_of(run->extent.start)], run, next_by_start);
    LL_PREPEND2(runs->by_end[bucket_of(extent_end(run->extent))], run, next_by_end);
    runs->bytes += run->extent.length;
}

static void unfile(struct runs *runs, struct run *run) {
    unsigned shelf = size_class_of(run->extent.length);
    DL_DELETE2(runs->shelves[shelf], run, previous_alike, next_alike);
    if (!runs->shelves[shelf])
        runs->stocked[shelf / 64] &= ~(UINT64_C(1) << shelf % 64);
    LL_DELETE2(runs->by_start[bucket_of(run->extent.start)], run, next_by_start);
    LL_DELETE2(runs->by_end[bucket_of(extent_end(run->extent))], run, next_by_end);
    runs->bytes -= run->extent.length;
}

bool runs_add(struct runs *runs, struct extent extent, bool front_is_colder) {
    if (runs->count == MOST_RUNS)
        return false;
    struct run *run = runs->spares ? runs->spares : &runs->all[runs->ever_used++];
    runs->spares = run->newer;
    *run = (struct run){extent, ++runs->uses, front_is_colder};
    DL_APPEND2(runs->oldest, run, older, newer);
    file(runs, run);
    runs->count++;
    return true;
}

void runs_shrink(struct runs *runs, struct run *run, struct extent rest) {
    unfile(runs, run);
    run->extent = rest;
    if (rest.length > 0) {
        file(runs, run);
        return;
    }
    DL_DELETE2(runs->oldest, run, older, newer);
    LL_PREPEND2(runs->spares, run, newer);
    runs->count--;
}

struct run *runs_starting_at(const struct runs *runs, uint64_t address) {
    struct run *run = runs->by_start[bucket_of(address)];
    while (run && run->extent.start != address)
        run = run->next_by_start;
    return run;
}

struct run *runs_ending_at(const struct runs *runs, uint64_t address) {
    struct run *run = runs->by_end[bucket_of(address)];
    while (run && extent_end(run->extent) != address)
        run = run->next_by_end;
    return run;
}

struct run *runs_shelf_from(const struct runs *runs, unsigned size_class) {
    uint64_t wanted = UINT64_MAX << size_class % 64;
    for (size_t word = size_class / 64; word < COUNT_OF(runs->stocked); word++) {
        uint64_t stocked = runs->stocked[word] & wanted;
        if (stocked)
            return runs->shelves[64 * word + (size_t)__builtin_ctzll(stocked)];
        wanted = UINT64_MAX;
    }
    return NULL;
}

struct run *runs_top_shelf(const struct runs *runs) {
    for (size_t word = COUNT_OF(runs->stocked); word-- > 0;)
        if (runs->stocked[word])
            return runs->shelves[64 * word + 63 - (size_t)__builtin_clzll(runs->stocked[word])];
    return NULL;
}
