#include "shim/host/blocks.h"

#include <inttypes.h>
#include <string.h>

#include "policy/reuse.h"
#include "shim/host/activity.h"
#include "shim/host/cache.h"
#include "shim/host/glibc.h"
#include "shim/host/growth.h"
#include "shim/host/label.h"
#include "shim/host/pages.h"
#include "shim/host/service.h"
#include "shim/host/shortcuts.h"
#include "shim/host/supply.h"

/* No machine has more. It also keeps the sums below from overflowing. */
#define MOST_BYTES (128 * TIB)

struct request {
    size_t size, alignment;
    bool is_zeroed;
};

/* The end of a block whose data ends here. */
static uint64_t end_for(uint64_t data_end) {
    return (data_end + glibc_dead_bytes() + pages_size() - 1) & -pages_size();
}

static uint64_t length_for(struct request request) {
    return end_for(units_most(request.alignment, LABEL_ROOM) + request.size);
}

static void cache_around(struct extent block, struct extent whole) {
    cache_put((struct extent){whole.start, block.start - whole.start});
    cache_put((struct extent){extent_end(block), extent_end(whole) - extent_end(block)});
}

static void *hand_out(struct supply supply, struct request request) {
    if (supply.extent.length == 0)
        return NULL;
    uint64_t address = units_round_up(supply.extent.start + LABEL_ROOM, request.alignment);
    struct extent block = {(address - LABEL_ROOM) & -pages_size()};
    block.length = end_for(address + request.size) - block.start;
    if (supply.is_used)
        supply_lend(block, request.is_zeroed);
    if (!label_attach((void *)address, block)) {
        pages_release(supply.extent);
        return NULL;
    }
    cache_count_live((int64_t)block.length);
    cache_around(block, supply.extent);
    bool is_reused = supply.is_used;
    service_note_served(is_reused);
    LOG_IF_AT_WORK(LOG_TRACE, is_reused ? "reuse" : "allocate", "%s %s of host memory at %#" PRIx64,
                   is_reused ? "reusing" : "allocated", units_size(request.size).text, address);
    return (void *)address;
}

static void *allocate_large(struct request request) {
    uint64_t length = length_for(request);
    /* A giant table may stay sparse, so it is not touched. */
    if (request.is_zeroed && length >= REUSE_GIANT_BYTES)
        return hand_out(supply_fresh(length), request);
    struct supply cached = supply_from_cache(length);
    if (cached.extent.length > 0) {
        shortcuts_note_reuse(request.size);
        return hand_out(cached, request);
    }
    void *in_heap = shortcuts_take_from_heap(request.size, request.alignment);
    if (!in_heap)
        return hand_out(supply_from_kernel(length), request);
    activity_count(request.size);
    return request.is_zeroed ? memset(in_heap, 0, request.size) : in_heap;
}

/* glibc would give each of vramgov's threads an arena, which takes 64 MiB of addresses. So their
 * few small requests get pages of their own, which are neither counted nor cached. */
static void *allocate_own(struct request request) {
    struct extent block = pages_map(length_for(request));
    void *pointer = (void *)(block.start + LABEL_ROOM);
    if (block.length > 0 && label_attach(pointer, block))
        return pointer;
    pages_release(block);
    return NULL;
}

/* Under a limit on address space, a free must not start the worker. */
static void count_as_work(uint64_t bytes, const void *caller) {
    if (service_is_on())
        activity_note_free(bytes, caller);
}

static bool is_own(struct extent block) {
    return block.length < BLOCKS_LEAST_BYTES;
}

static void *allocate(struct request request, const void *caller) {
    if (request.size >= BLOCKS_LEAST_BYTES && shortcuts_is_scratch(request.size)) {
        sieve_restart();
        growth_note_requests(SIEVE_BYTES); /* about as much of it as is written */
        return NULL;
    }
    bool is_power_of_two =
        request.alignment > 0 && (request.alignment & (request.alignment - 1)) == 0;
    bool is_valid =
        request.size <= MOST_BYTES && request.alignment <= MOST_BYTES && is_power_of_two;
    if (activity_is_own_thread()) {
        sieve_catch_next();
        bool fits = is_valid && request.alignment <= LABEL_ROOM &&
                    is_own((struct extent){.length = length_for(request)});
        return fits && service_can_label() ? allocate_own(request) : NULL;
    }
    if (!is_valid || request.size < BLOCKS_LEAST_BYTES || !service_admits(request.size, caller)) {
        blocks_pass_on(request.size);
        return NULL;
    }
    sieve_restart();
    return allocate_large(request);
}

void blocks_pass_on(size_t size) {
    sieve_restart();
    growth_note_requests(units_most(size, SIEVE_BYTES));
}

void *blocks_allocate(size_t size, size_t alignment, const void *caller) {
    return allocate((struct request){size, alignment}, caller);
}

void *blocks_allocate_zeroed(size_t size, const void *caller) {
    return allocate((struct request){size, 1, .is_zeroed = true}, caller);
}

void *blocks_resize(void *pointer, size_t size, const void *caller) {
    struct extent old = label_read(pointer);
    if (size < BLOCKS_LEAST_BYTES || size > MOST_BYTES || is_own(old))
        return NULL;
    uint64_t offset = (uintptr_t)pointer - old.start, length = end_for(offset + size);
    if (length == old.length)
        return pointer;
    if (!activity_is_c_library(caller))
        activity_note_request(size);

    label_detach(pointer); /* after a move, another thread may be given the address */
    struct extent block = {old.start, length};
    if (length > old.length && (block = supply_extend(old, length)).length == 0) {
        label_attach(pointer, old);
        return NULL;
    }
    /* Should no memory be left to mark it, it still is a chunk that glibc can free. */
    pointer = (void *)(block.start + offset);
    label_attach(pointer, block);
    cache_count_live((int64_t)(length - old.length));
    if (length < old.length) {
        struct extent tail = {extent_end(block), old.length - length};
        count_as_work(supply_return_tail(tail, old, caller), caller);
    }
    return pointer;
}

void blocks_free(void *pointer, const void *caller) {
    struct extent block = label_read(pointer);
    label_detach(pointer);
    if (is_own(block)) {
        pages_release(block);
        return;
    }
    LOG_IF_AT_WORK(LOG_TRACE, "free", "freeing %s of host memory at %p",
                   units_size(block.length).text, pointer);
    cache_count_live(-(int64_t)block.length);
    shortcuts_note_free();
    count_as_work(supply_return_block(block, caller), caller);
}

size_t blocks_usable_bytes(const void *pointer) {
    return extent_end(label_read(pointer)) - glibc_dead_bytes() - (uintptr_t)pointer;
}
