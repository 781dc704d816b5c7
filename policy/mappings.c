#include "policy/mappings.h"

#include <string.h>

#include "policy/array.h"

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
