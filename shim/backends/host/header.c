/* Recognises vramgov's own pointers, by a page bitmap and a header before each pointer.
 *
 * The bitmap has two bits for each page: whether one of vramgov's pointers lies in it, and whether
 * the program has changed how it is mapped. It takes no lock, since every free in the process reads
 * it.
 *
 * The header is the only record of a live block. It ends like the header of a chunk that glibc has
 * mapped. So code that goes round vramgov to glibc's free or realloc, as a plug-in loaded with
 * RTLD_DEEPBIND does, unmaps or remaps the block correctly. It follows that vramgov may touch a
 * live block only when it is passed the pointer. */
#include <stdatomic.h>

#include "base/units.h"
#include "os/os.h"
#include "policy/host_cache.h"
#include "shim/backends/host/host.h"

/* Pages are taken to be of the smallest size. mmap gives no address beyond 48 bits unless asked
 * to. */
enum {
    PAGE_BITS = 12,
    REGION_BITS = 32,
    ADDRESS_BITS = 48,
    WORDS = (1 << (REGION_BITS - PAGE_BITS)) / 64,
};

struct region {
    _Atomic uint64_t pointers[WORDS], altered[WORDS];
};

struct header {
    /* A page's bit outlives a block that glibc has unmapped, and the address may then be anyone's.
     * The seal tells a real header from other data. */
    uint64_t seal;
    struct chunk chunk;
};

/* A region stays once it is made. Only the parts of it that are written cost memory. */
static struct region *_Atomic regions[1 << (ADDRESS_BITS - REGION_BITS)];

static atomic_size_t count;
static uint64_t secret;

/* The page bitmap. */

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

/* False if there is no memory for a new region. */
static bool page_bitmap_set(const void *pointer) {
    if (!*slot_of(pointer) && !add_region(slot_of(pointer)))
        return false;
    _Atomic uint64_t *word = &region_of(pointer)->pointers[word_of(pointer)];
    if (!(atomic_fetch_or(word, bit_of(pointer)) & bit_of(pointer)))
        count++;
    return true;
}

static void page_bitmap_clear(const void *pointer) {
    region_of(pointer)->pointers[word_of(pointer)] &= ~bit_of(pointer);
    count--;
}

static bool page_bitmap_has(const void *pointer) {
    struct region *region = region_of(pointer);
    return region && region->pointers[word_of(pointer)] & bit_of(pointer);
}

size_t page_bitmap_count(void) {
    return count;
}

/* A block may reach into a region that no pointer lies in. */
void page_bitmap_set_altered(uintptr_t number) {
    const void *address = (const void *)number;
    bool may_be_in_block = count > 0 && number >> ADDRESS_BITS == 0;
    if (may_be_in_block && (region_of(address) || add_region(slot_of(address))))
        region_of(address)->altered[word_of(address)] |= bit_of(address);
}

bool page_bitmap_take_altered(struct extent pages) {
    const uint64_t word_span = 64 << PAGE_BITS;
    bool was_altered = false;
    for (uint64_t start = pages.start, end; start < extent_end(pages); start = end) {
        end = min_u64(round_up(start + 1, word_span), extent_end(pages));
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

/* Headers. */

static struct header *header_of(const void *pointer) {
    return (struct header *)pointer - 1;
}

static uint64_t seal_for(const void *pointer) {
    return secret ^ (uintptr_t)pointer;
}

void header_prepare(void) {
    secret = (os_now_ns() ^ (uintptr_t)&secret) * UINT64_C(0x9e3779b97f4a7c15);
}

bool header_attach(void *pointer, struct extent block) {
    header_of(pointer)->seal = seal_for(pointer);
    glibc_write_chunk(&header_of(pointer)->chunk, block);
    return page_bitmap_set(pointer);
}

void header_detach(void *pointer) {
    page_bitmap_clear(pointer);
    *header_of(pointer) = (struct header){0};
}

struct extent header_read(const void *pointer) {
    return glibc_read_chunk(&header_of(pointer)->chunk);
}

bool header_is_genuine(const void *pointer) {
    return (uintptr_t)pointer % HEADER_ROOM == 0 && page_bitmap_has(pointer) &&
           header_of(pointer)->seal == seal_for(pointer);
}
