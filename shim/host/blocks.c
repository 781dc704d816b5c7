#include "shim/host/blocks.h"

#include <inttypes.h>
#include <string.h>

#include "shim/host/activity.h"
#include "shim/host/cache.h"
#include "shim/host/glibc.h"
#include "shim/host/label.h"
#include "shim/host/pages.h"
#include "shim/host/service.h"

/* No machine has more. It also keeps the sums below from overflowing. */
#define MOST_BYTES (128 * TIB)

struct supply {
    struct extent extent; /* may be longer than was asked */
    uint64_t used_bytes;  /* at its front, and so not zero */
};

/* The end of a block whose data ends here. */
static uint64_t end_for(uint64_t data_end) {
    return units_round_up(data_end + glibc_dead_bytes(), pages_size());
}

/* New memory runs to the end of a huge page, which then costs one fault and not hundreds. The rest
 * is cached. A small tool would pay for that rest and never use it. */
static uint64_t length_to_map(uint64_t start, uint64_t length) {
    bool rest_is_wanted = length >= HUGE_PAGE || activity_has_begun();
    return rest_is_wanted && cache_ceiling() >= 2 * HUGE_PAGE
               ? units_round_up(start + length, HUGE_PAGE) - start
               : length;
}

/* The last part of a huge page is dropped, since the kernel would complete it in small ones. */
static struct supply grow_cached(struct extent cached, uint64_t length) {
    struct extent stump = {extent_end(cached) / HUGE_PAGE * HUGE_PAGE};
    stump.length = extent_end(cached) - stump.start;
    cached.length -= stump.length;
    pages_release(stump);
    struct extent grown = pages_grow(cached, length_to_map(cached.start, length));
    if (grown.length == 0)
        cache_put(cached);
    return (struct supply){grown, cached.length};
}

static struct extent map_with_relief(struct extent (*map)(uint64_t), uint64_t length) {
    struct extent fresh = map(length);
    return fresh.length == 0 && cache_empty("out of memory") ? map(length) : fresh;
}

static struct supply supply_of(uint64_t length) {
    struct extent cached = cache_take(length);
    struct supply supply = {cached, cached.length};
    if (cached.length > 0 && cached.length < length)
        supply = grow_cached(cached, length);
    if (supply.extent.length > 0)
        return supply;
    return (struct supply){map_with_relief(pages_map, length_to_map(0, length))};
}

static void cache_around(struct extent block, struct extent whole) {
    cache_put((struct extent){whole.start, block.start - whole.start});
    cache_put((struct extent){extent_end(block), extent_end(whole) - extent_end(block)});
}

static void *hand_out(struct supply supply, size_t size, size_t alignment) {
    if (supply.extent.length == 0)
        return NULL;
    uint64_t address = units_round_up(supply.extent.start + LABEL_ROOM, alignment);
    struct extent block = {(address - LABEL_ROOM) / pages_size() * pages_size()};
    block.length = end_for(address + size) - block.start;
    if (!label_attach((void *)address, block)) {
        cache_put(supply.extent);
        return NULL;
    }
    cache_count_live((int64_t)block.length);
    cache_around(block, supply.extent);
    if (supply.used_bytes < supply.extent.length)
        cache_give_way(); /* before the new pages are touched, for the sake of the peak */
    bool is_reused = supply.used_bytes > 0;
    service_note_served(is_reused);
    LOG_IF_AT_WORK(LOG_TRACE, is_reused ? "reuse" : "allocate", "%s %s of host memory at %#" PRIx64,
                   is_reused ? "reusing" : "allocated", units_size(size).text, address);
    return (void *)address;
}

void *blocks_allocate(size_t size, size_t alignment, const void *caller) {
    bool is_power_of_two = alignment > 0 && (alignment & (alignment - 1)) == 0;
    if (size > MOST_BYTES || alignment > MOST_BYTES || !is_power_of_two ||
        !service_admits(size, caller))
        return NULL;
    alignment = units_most(alignment, LABEL_ROOM);
    return hand_out(supply_of(end_for(alignment + size)), size, alignment);
}

/* A huge table may stay sparse, so it is not touched. */
void *blocks_allocate_zeroed(size_t size, const void *caller) {
    if (size > MOST_BYTES || !service_admits(size, caller))
        return NULL;
    uint64_t length = end_for(LABEL_ROOM + size);
    struct supply supply = size >= GLIBC_MAPPED_BYTES
                               ? (struct supply){map_with_relief(pages_map_plain, length)}
                               : supply_of(length);
    void *pointer = hand_out(supply, size, LABEL_ROOM);
    if (pointer)
        memset(pointer, 0, units_least(size, units_minus(supply.used_bytes, LABEL_ROOM)));
    return pointer;
}

/* The holder of `block` may have used it as a mapping, and left the rest to munmap. Locked pages
 * have to go, since to unlock them would undo an mlockall. */
static bool make_reusable(struct extent part, struct extent block, const void *pointer) {
    if (block.length < GLIBC_MAPPED_BYTES && (uintptr_t)pointer % pages_size() != 0)
        return true;
    pages_reset(part);
    return !pages_any_locked(part);
}

/* One that is not kept counts for little, so that it starts the worker only by repetition. */
static void give_up(struct extent pages, bool is_reusable, const void *caller) {
    bool may_cache = is_reusable && activity_may_cache(pages, caller);
    (may_cache ? cache_put : pages_release)(pages);
    activity_note_free(may_cache ? pages.length : BLOCKS_LEAST_BYTES, caller);
}

/* Into the cached pages that follow, and with mremap if those are not enough. */
static struct extent extend(struct extent block, uint64_t length) {
    struct extent following = cache_take_at(extent_end(block), length - block.length);
    struct extent joined = {block.start, block.length + following.length};
    if (joined.length < length)
        joined = pages_grow(joined, length_to_map(joined.start, length));
    if (joined.length == 0)
        cache_put(following);
    return joined;
}

void *blocks_resize(void *pointer, size_t size, const void *caller) {
    if (size > MOST_BYTES || !service_admits(size, caller))
        return NULL;
    struct extent old = label_read(pointer);
    uint64_t offset = (uintptr_t)pointer - old.start, length = end_for(offset + size);
    if (length == old.length)
        return pointer;

    label_detach(pointer); /* after a move, another thread may be given the address */
    struct extent whole = length > old.length ? extend(old, length) : old;
    if (whole.length == 0) {
        label_attach(pointer, old);
        return NULL;
    }
    /* Should no memory be left to mark it, it still is a chunk that glibc can free. */
    pointer = (void *)(whole.start + offset);
    label_attach(pointer, (struct extent){whole.start, length});
    cache_count_live((int64_t)(length - old.length));
    struct extent rest = {whole.start + length, whole.length - length};
    if (length < old.length) {
        give_up(rest, make_reusable(rest, old, pointer), caller);
    } else {
        cache_put(rest);
        cache_give_way();
    }
    return pointer;
}

void blocks_free(void *pointer, const void *caller) {
    struct extent block = label_read(pointer);
    LOG_IF_AT_WORK(LOG_TRACE, "free", "freeing %s of host memory at %p",
                   units_size(block.length).text, pointer);
    label_detach(pointer);
    cache_count_live(-(int64_t)block.length);
    give_up(block, make_reusable(block, block, pointer), caller);
}

size_t blocks_usable_bytes(const void *pointer) {
    return extent_end(label_read(pointer)) - glibc_dead_bytes() - (uintptr_t)pointer;
}
