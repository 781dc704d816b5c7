#include "policy/ranges.h"

#include <stdlib.h>
#include <string.h>

enum {
    FIRST_CAPACITY = 16
};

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

static bool make_room(struct ranges *ranges) {
    if (ranges->count < ranges->capacity)
        return true;
    size_t capacity = ranges->capacity ? 2 * ranges->capacity : FIRST_CAPACITY;
    struct range *sorted = realloc(ranges->sorted, capacity * sizeof *sorted);
    if (sorted)
        *ranges = (struct ranges){sorted, ranges->count, capacity};
    return sorted != NULL;
}

bool ranges_add(struct ranges *ranges, struct range range, uint64_t *new_bytes) {
    if (!make_room(ranges))
        return false;
    *new_bytes = uncovered_bytes(ranges, range);
    size_t slot = ranges->count++;
    for (; slot > 0 && ranges->sorted[slot - 1].start > range.start; slot--)
        ranges->sorted[slot] = ranges->sorted[slot - 1];
    ranges->sorted[slot] = range;
    return true;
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
