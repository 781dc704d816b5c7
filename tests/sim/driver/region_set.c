/* Regions that do not overlap, in order of address. */
#include "tests/sim/driver/sim.h"

enum {
    FIRST_CAPACITY = 4
};

size_t region_set_index(const struct region_set *set, CUdeviceptr address) {
    size_t low = 0, high = set->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (region_end(set->items[middle]) <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct region *region_set_first_in(const struct region_set *set, CUdeviceptr start,
                                   CUdeviceptr end) {
    size_t index = region_set_index(set, start);
    return start < end && index < set->count && set->items[index]->base < end ? set->items[index]
                                                                              : NULL;
}

void region_set_add(struct region_set *set, struct region *region) {
    if (set->count == set->capacity) {
        set->capacity = set->capacity ? 2 * set->capacity : FIRST_CAPACITY;
        struct region **items = realloc(set->items, set->capacity * sizeof(struct region *));
        if (!items)
            die("out of host memory");
        set->items = items;
    }
    size_t index = region_set_index(set, region->base);
    memmove(set->items + index + 1, set->items + index,
            (set->count++ - index) * sizeof(struct region *));
    set->items[index] = region;
}

void region_set_remove(struct region_set *set, const struct region *region) {
    size_t index = region_set_index(set, region->base);
    memmove(set->items + index, set->items + index + 1,
            (--set->count - index) * sizeof(struct region *));
}
