#include "policy/host_footprint.h"

#include "base/units.h"

enum {
    /* The headroom widens to at most this fraction of the live blocks. A best-fit heap such as
     * glibc's has about as much in the holes between blocks of mixed sizes. */
    HOLES_DIVISOR = 4,
    /* Growth outside the cache must evict the same pages this often before both get room. */
    REPEATS = 16,
    /* Such growth earns at most this fraction of the peak, since glibc may shrink its heap. */
    OTHER_GROWTH_DIVISOR = 16,
    /* This many sparse mappings in a row make the next one likely to be sparse too. */
    SPARSE_REPEATS = 2,
};

static void judge_watched_mapping(struct footprint *footprint, uint64_t resident_bytes) {
    uint64_t unwritten_bytes = sub_sat(footprint->resident_bytes, resident_bytes);
    bool is_sparse = unwritten_bytes >= footprint->watched_bytes / 4 * 3;
    footprint->sparse_count = is_sparse ? footprint->sparse_count + 1 : 0;
    footprint->sparse_bytes = footprint->watched_bytes;
    footprint->watched_bytes = 0;
}

void footprint_measure(struct footprint *footprint, uint64_t resident_bytes, bool settles) {
    if (settles && footprint->watched_bytes > 0)
        judge_watched_mapping(footprint, resident_bytes);
    if (settles || resident_bytes > footprint->resident_bytes)
        footprint->resident_bytes = resident_bytes;
}

void footprint_confirm(struct footprint *footprint, uint64_t need_bytes) {
    uint64_t rise_bytes = sub_sat(need_bytes, footprint->peak_need_bytes);
    footprint->peak_need_bytes += rise_bytes;
    footprint->widened_bytes = sub_sat(footprint->widened_bytes, rise_bytes);
}

void footprint_grow(struct footprint *footprint, uint64_t bytes) {
    footprint->resident_bytes = add_sat(footprint->resident_bytes, bytes);
}

void footprint_note_mapping(struct footprint *footprint, uint64_t bytes, uint64_t cached_bytes) {
    if (footprint->sparse_count >= SPARSE_REPEATS && bytes / 2 <= footprint->sparse_bytes)
        return;
    footprint_grow(footprint, bytes);
    if (footprint_allowance(footprint, cached_bytes) < cached_bytes)
        footprint->watched_bytes = max_u64(footprint->watched_bytes, bytes);
}

void footprint_shrink(struct footprint *footprint, uint64_t bytes) {
    footprint->resident_bytes = sub_sat(footprint->resident_bytes, bytes);
}

uint64_t footprint_unconfirmed(const struct footprint *footprint, uint64_t cached_bytes) {
    return sub_sat(footprint->resident_bytes, cached_bytes + footprint->peak_need_bytes);
}

uint64_t footprint_allowance(const struct footprint *footprint, uint64_t cached_bytes) {
    uint64_t gap = sub_sat(footprint->peak_need_bytes + cached_bytes, footprint->resident_bytes);
    return gap + FOOTPRINT_FLOOR + footprint->widened_bytes;
}

void footprint_note_giving_way(struct footprint *footprint, uint64_t bytes, bool is_for_miss) {
    uint64_t room_bytes = sub_sat(footprint->peak_need_bytes / OTHER_GROWTH_DIVISOR,
                                  footprint->widened_bytes + footprint->given_way_bytes);
    footprint->given_way_bytes += is_for_miss ? bytes : min_u64(bytes / REPEATS, room_bytes);
    /* A mapping that was expected to stay sparse may have been filled. */
    if (!is_for_miss && bytes > FOOTPRINT_FLOOR && footprint->watched_bytes == 0)
        footprint->sparse_count = 0;
}

void footprint_note_miss(struct footprint *footprint, uint64_t bytes, uint64_t max_live_bytes) {
    uint64_t max_bytes = min_u64(max_live_bytes, footprint->peak_need_bytes) / HOLES_DIVISOR;
    uint64_t refaulted_bytes = min_u64(bytes, footprint->given_way_bytes);
    footprint->given_way_bytes -= refaulted_bytes;
    uint64_t room_bytes = sub_sat(max_bytes, footprint->widened_bytes);
    footprint->widened_bytes += min_u64(refaulted_bytes, room_bytes);
}

void footprint_restart(struct footprint *footprint) {
    *footprint = (struct footprint){.resident_bytes = footprint->resident_bytes};
}
