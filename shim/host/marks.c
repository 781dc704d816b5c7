#include "shim/host/marks.h"

#include <stdatomic.h>

#include "shim/host/pages.h"

/* Pages are taken to be of the smallest size, and mmap gives no longer address unasked. */
enum {
    PAGE_BITS = 12,
    REGION_BITS = 32,
    ADDRESS_BITS = 48,
};

struct region {
    _Atomic uint64_t words[(1 << (REGION_BITS - PAGE_BITS)) / 64];
};

/* A region stays once it is made. Only the parts of it that are written cost memory. */
static struct region *_Atomic regions[1 << (ADDRESS_BITS - REGION_BITS)];

static atomic_size_t count;

static struct region *_Atomic *slot_of(const void *pointer) {
    return &regions[(uintptr_t)pointer >> REGION_BITS];
}

static _Atomic uint64_t *word_of(struct region *region, const void *pointer) {
    return &region->words[((uint32_t)(uintptr_t)pointer >> PAGE_BITS) / 64];
}

static uint64_t bit_of(const void *pointer) {
    return UINT64_C(1) << ((uintptr_t)pointer >> PAGE_BITS) % 64;
}

static bool add_region(struct region *_Atomic *slot) {
    struct extent made = pages_map_plain(sizeof(struct region));
    struct region *none = NULL;
    if (!atomic_compare_exchange_strong(slot, &none, (struct region *)made.start))
        pages_release(made);
    return *slot != NULL;
}

bool marks_set(const void *pointer) {
    if (!*slot_of(pointer) && !add_region(slot_of(pointer)))
        return false;
    if (!(atomic_fetch_or(word_of(*slot_of(pointer), pointer), bit_of(pointer)) & bit_of(pointer)))
        count++;
    return true;
}

void marks_clear(const void *pointer) {
    atomic_fetch_and(word_of(*slot_of(pointer), pointer), ~bit_of(pointer));
    count--;
}

bool marks_has(const void *pointer) {
    struct region *region = (uintptr_t)pointer >> ADDRESS_BITS ? NULL : *slot_of(pointer);
    return region && *word_of(region, pointer) & bit_of(pointer);
}

size_t marks_count(void) {
    return count;
}
