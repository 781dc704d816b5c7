#include "policy/extents.h"

/* Without it, the odd pieces between live blocks would be evicted and mapped again all the time. */
#define HEADROOM (4 * HUGE_PAGE)

#define FOR_EACH(each, extents)                                                                    \
    for (struct cached_extent *each = (extents)->all; each < (extents)->all + (extents)->count;    \
         each++)

static struct extent cut(struct extents *extents, struct cached_extent *from, uint64_t length,
                         bool at_front) {
    if (!from)
        return (struct extent){0};
    struct extent *rest = &from->extent;
    length = units_least(length, rest->length);
    struct extent piece = {at_front ? rest->start : extent_end(*rest) - length, length};
    *rest = (struct extent){rest->start + (at_front ? length : 0), rest->length - length};
    if (rest->length == 0)
        *from = extents->all[--extents->count];
    extents->cached_bytes -= length;
    return piece;
}

static struct cached_extent *starting_at(struct extents *extents, uint64_t address) {
    FOR_EACH(each, extents) {
        if (each->extent.start == address)
            return each;
    }
    return NULL;
}

static struct cached_extent *ending_at(struct extents *extents, uint64_t address) {
    FOR_EACH(each, extents) {
        if (extent_end(each->extent) == address)
            return each;
    }
    return NULL;
}

bool extents_add(struct extents *extents, struct extent freed) {
    struct cached_extent *after = starting_at(extents, extent_end(freed));
    uint64_t use_after = after ? after->last_use : NEVER;
    freed.length += cut(extents, after, UNLIMITED, true).length;

    struct cached_extent *before = ending_at(extents, freed.start);
    bool front_is_colder = before && before->last_use < use_after;
    uint64_t length_before = cut(extents, before, UNLIMITED, true).length;
    if (extents->count == MOST_EXTENTS)
        return false;

    struct extent joined = {freed.start - length_before, freed.length + length_before};
    extents->all[extents->count++] =
        (struct cached_extent){joined, ++extents->uses, front_is_colder};
    extents->cached_bytes += joined.length;
    return true;
}

static bool suits_better(const struct cached_extent *a, const struct cached_extent *b,
                         uint64_t length) {
    if (a->extent.length == b->extent.length)
        return a->last_use > b->last_use;
    bool both_fit = a->extent.length >= length && b->extent.length >= length;
    return both_fit ? a->extent.length < b->extent.length : a->extent.length > b->extent.length;
}

struct extent extents_take(struct extents *extents, uint64_t length) {
    struct cached_extent *best = NULL;
    FOR_EACH(each, extents) {
        if (each->extent.length >= units_least(length, HUGE_PAGE) &&
            (!best || suits_better(each, best, length)))
            best = each;
    }
    return cut(extents, best, length, true);
}

struct extent extents_take_at(struct extents *extents, uint64_t start, uint64_t length) {
    return cut(extents, starting_at(extents, start), length, true);
}

/* The cut is moved on to the edge of a huge page, so that none is broken up for it. */
static struct extent cut_cold_end(struct extents *extents, struct cached_extent *from,
                                  uint64_t least) {
    struct extent whole = from->extent;
    if (least >= whole.length)
        return cut(extents, from, whole.length, true);
    uint64_t length = from->front_is_colder
                          ? units_round_up(whole.start + least, HUGE_PAGE) - whole.start
                          : least + (extent_end(whole) - least) % HUGE_PAGE;
    return cut(extents, from, length, from->front_is_colder);
}

struct extent extents_evict(struct extents *extents, uint64_t keep_bytes) {
    bool is_full = extents->count == MOST_EXTENTS;
    if (extents->cached_bytes <= keep_bytes && !is_full)
        return (struct extent){0};
    struct cached_extent *oldest = extents->all;
    FOR_EACH(each, extents) {
        oldest = each->last_use < oldest->last_use ? each : oldest;
    }
    return cut_cold_end(extents, oldest, is_full ? UNLIMITED : extents->cached_bytes - keep_bytes);
}

uint64_t extents_allowance(uint64_t ceiling_bytes, uint64_t live_bytes, uint64_t live_peak_bytes) {
    return units_least(ceiling_bytes, units_minus(live_peak_bytes, live_bytes) + HEADROOM);
}
