#include "shim/host/marks.h"

#include <stdatomic.h>

#include "shim/host/pages.h"

/* Pages are taken to be of the smallest size, and mmap gives no longer address unasked. */
enum {
    PAGE_BITS = 12,
    REGION_BITS = 32,
    ADDRESS_BITS = 48,
};

enum {
    WORDS = (1 << (REGION_BITS - PAGE_BITS)) / 64
};

struct region {
    _Atomic uint64_t pointers[WORDS], altered[WORDS];
};

/* A region stays once it is made. Only the parts of it that are written cost memory. */
static struct region *_Atomic regions[1 << (ADDRESS_BITS - REGION_BITS)];

static atomic_size_t count;

static struct region *_Atomic *slot_of(const void *pointer) {
    return &regions[(uintptr_t)pointer >> REGION_BITS];
}

static struct region *region_of(const void *address) {
    return (uintptr_t)address >> ADDRESS_BITS ? NULL : *slot_of(address);
}

static size_t word_of(const void *address) {
    return ((uint32_t)(uintptr_t)address >> PAGE_BITS) / 64;
}

static uint64_t bit_of(const void *pointer) {
    return UINT64_C(1) << ((uintptr_t)pointer >> PAGE_BITS) % 64;
}

static bool add_region(struct region *_Atomic *slot) {
    struct extent made = pages_map(sizeof(struct region));
    struct region *none = NULL;
    if (!atomic_compare_exchange_strong(slot, &none, (struct region *)made.start))
        pages_release(made);
    return *slot != NULL;
}

bool marks_set(const void *pointer) {
    if (!*slot_of(pointer) && !add_region(slot_of(pointer)))
        return false;
    _Atomic uint64_t *word = &region_of(pointer)->pointers[word_of(pointer)];
    if (!(atomic_fetch_or(word, bit_of(pointer)) & bit_of(pointer)))
        count++;
    return true;
}

void marks_clear(const void *pointer) {
    region_of(pointer)->pointers[word_of(pointer)] &= ~bit_of(pointer);
    count--;
}

bool marks_has(const void *pointer) {
    struct region *region = region_of(pointer);
    return region && region->pointers[word_of(pointer)] & bit_of(pointer);
}

size_t marks_count(void) {
    return count;
}

/* A block may reach into a region that no pointer lies in. */
void marks_set_altered(const void *address) {
    bool may_be_in_block = count > 0 && (uintptr_t)address >> ADDRESS_BITS == 0;
    if (may_be_in_block && (region_of(address) || add_region(slot_of(address))))
        region_of(address)->altered[word_of(address)] |= bit_of(address);
}

bool marks_take_altered(struct extent pages) {
    const uint64_t word_span = 64 << PAGE_BITS;
    bool was_altered = false;
    for (uint64_t start = pages.start, end; start < extent_end(pages); start = end) {
        end = units_least(units_round_up(start + 1, word_span), extent_end(pages));
        const void *first = (const void *)start, *last = (const void *)(end - 1);
        uint64_t bits = 2 * bit_of(last) - bit_of(first);
        struct region *region = region_of(first);
        if (region && region->altered[word_of(first)] & bits) {
            region->altered[word_of(first)] &= ~bits;
            was_altered = true;
        }
    }
    return was_altered;
}
