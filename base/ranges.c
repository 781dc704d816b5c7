#include "base/ranges.h"

#include <string.h>

#include "base/array.h"
#include "base/units.h"

static uint64_t uncovered_bytes(const struct ranges *ranges, struct range rest) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < ranges->count && ranges->sorted[i].start < rest.end; i++) {
        struct range other = ranges->sorted[i];
        if (other.start > rest.start)
            bytes += other.start - rest.start;
        if (other.end > rest.start)
            rest.start = other.end;
    }
    return bytes + sub_sat(rest.end, rest.start);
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

static size_t first_ending_after(const struct mappings *mappings, uint64_t address) {
    size_t low = 0;
    for (size_t high = mappings->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (mappings->sorted[middle].range.end > address)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

#define FOR_EACH_OVERLAPPING(i, mappings, within)                                                  \
    for (size_t i = first_ending_after(mappings, (within).start);                                  \
         i < (mappings)->count && (mappings)->sorted[i].range.start < (within).end; i++)

bool mappings_add(struct mappings *mappings, struct mapping mapping) {
    struct mapping *sorted =
        array_with_room(mappings->sorted, sizeof mapping, mappings->count, &mappings->capacity);
    if (!sorted)
        return false;
    mappings->sorted = sorted;
    size_t i = first_ending_after(mappings, mapping.range.start);
    memmove(&sorted[i + 1], &sorted[i], (mappings->count++ - i) * sizeof mapping);
    sorted[i] = mapping;
    return true;
}

bool mappings_has(const struct mappings *mappings, struct range range, uint64_t handle) {
    FOR_EACH_OVERLAPPING(i, mappings, range) {
        if (mappings->sorted[i].handle == handle)
            return true;
    }
    return false;
}

bool mappings_take(struct mappings *mappings, struct range range, uint64_t stamp,
                   struct mapping *taken) {
    FOR_EACH_OVERLAPPING(i, mappings, range) {
        struct mapping *slot = &mappings->sorted[i];
        if (slot->stamp < stamp) {
            *taken = *slot;
            memmove(slot, slot + 1, (--mappings->count - i) * sizeof *slot);
            return true;
        }
    }
    return false;
}
