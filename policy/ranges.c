#include "policy/ranges.h"

#include <string.h>

#include "policy/array.h"

static uint64_t uncovered_bytes(const struct ranges *ranges, struct range rest) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < ranges->count && ranges->sorted[i].start < rest.end; i++) {
        struct range other = ranges->sorted[i];
        if (other.start > rest.start)
            bytes += other.start - rest.start;
        if (other.end > rest.start)
            rest.start = other.end;
    }
    return bytes + (rest.end > rest.start ? rest.end - rest.start : 0);
}

bool ranges_add(struct ranges *ranges, struct range range, uint64_t *new_bytes) {
    struct range *sorted =
        array_with_room(ranges->sorted, sizeof range, ranges->count, &ranges->capacity);
    if (!sorted)
        return false;
    ranges->sorted = sorted;
    *new_bytes = uncovered_bytes(ranges, range);
    size_t slot = ranges->count++;
    for (; slot > 0 && ranges->sorted[slot - 1].start > range.start; slot--)
        ranges->sorted[slot] = ranges->sorted[slot - 1];
    ranges->sorted[slot] = range;
    return true;
}

struct range ranges_largest_at(const struct ranges *ranges, uint64_t start) {
    struct range largest = {start, start};
    for (size_t i = 0; i < ranges->count && ranges->sorted[i].start <= start; i++)
        if (ranges->sorted[i].start == start && ranges->sorted[i].end > largest.end)
            largest = ranges->sorted[i];
    return largest;
}

uint64_t ranges_remove(struct ranges *ranges, struct range range) {
    for (size_t i = 0; i < ranges->count; i++) {
        struct range *slot = &ranges->sorted[i];
        if (slot->start == range.start && slot->end == range.end) {
            memmove(slot, slot + 1, (--ranges->count - i) * sizeof *slot);
            return uncovered_bytes(ranges, range);
        }
    }
    return 0;
}
