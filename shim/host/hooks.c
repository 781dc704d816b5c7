/* The C allocation functions. Each offers a large request to vramgov, and passes on whatever that
 * does not serve, so every error is the next allocator's own. */
#include <errno.h>
#include <string.h>

#include "policy/units.h"
#include "shim/host/beneath.h"
#include "shim/host/blocks.h"
#include "shim/host/cache.h"
#include "shim/host/label.h"
#include "shim/host/pages.h"
#include "shim/os/os.h"

/* Kept apart, so that the path of a small request needs no stack frame. */
APART static void *malloc_caught(size_t size, const void *caller) {
    void *pointer = blocks_allocate(size, 1, caller);
    return pointer ? pointer : beneath()->malloc(size);
}

OS_EXPORT void *malloc(size_t size) {
    return sieve_catches(size) ? malloc_caught(size, CALLER) : beneath()->malloc(size);
}

OS_EXPORT void *calloc(size_t count, size_t size) {
    size_t total = units_times(count, size);
    void *pointer = sieve_catches(total) ? blocks_allocate_zeroed(total, CALLER) : NULL;
    return pointer ? pointer : beneath()->calloc(count, size);
}

APART static void free_suspect(void *pointer, const void *caller) {
    if (label_is_genuine(pointer))
        blocks_free(pointer, caller);
    else
        beneath()->free(pointer);
}

OS_EXPORT void free(void *pointer) {
    if (label_may_be_on(pointer))
        free_suspect(pointer, CALLER);
    else
        beneath()->free(pointer);
}

/* realloc. */

/* A block that is large already stays with the next allocator, which can grow it without a copy. */
static void *move_in(void *pointer, size_t size, const void *caller) {
    if (!pointer)
        return blocks_allocate(size, 1, caller);
    size_t usable = beneath_tells_sizes() ? beneath()->malloc_usable_size(pointer) : SIZE_MAX;
    if (usable > BLOCKS_LEAST_BYTES + pages_size()) {
        blocks_pass_on(size);
        return NULL;
    }
    void *moved = blocks_allocate(size, 1, caller);
    if (moved) {
        memcpy(moved, pointer, units_least(size, usable));
        beneath()->free(pointer);
    }
    return moved;
}

static void *copy_out(void *pointer, size_t size, const void *caller) {
    size_t usable = blocks_usable_bytes(pointer);
    void *copy = sieve_catches(size) ? blocks_allocate(size, 1, caller) : NULL;
    if (!copy && !(copy = beneath()->malloc(size)))
        return size <= usable ? pointer : NULL;
    memcpy(copy, pointer, units_least(size, usable));
    blocks_free(pointer, caller);
    /* Allocators differ on what a size of zero returns. */
    return size > 0 || label_is_on(copy) ? copy : beneath()->realloc(copy, 0);
}

static void *resize(void *pointer, size_t size, const void *caller) {
    void *resized = blocks_resize(pointer, size, caller);
    return resized ? resized : copy_out(pointer, size, caller);
}

OS_EXPORT void *realloc(void *pointer, size_t size) {
    if (label_is_on(pointer))
        return resize(pointer, size, CALLER);
    void *resized = sieve_catches(size) ? move_in(pointer, size, CALLER) : NULL;
    return resized ? resized : beneath()->realloc(pointer, size);
}

OS_EXPORT void *reallocarray(void *pointer, size_t count, size_t size) {
    size_t total;
    if (__builtin_mul_overflow(count, size, &total))
        return beneath()->reallocarray(NULL, count, size);
    return realloc(pointer, total);
}

/* Aligned forms. */

OS_EXPORT int posix_memalign(void **out, size_t alignment, size_t size) {
    void *pointer = alignment >= sizeof(void *) ? BLOCKS_OFFER(size, alignment) : NULL;
    if (pointer) {
        *out = pointer;
        return 0;
    }
    return beneath()->posix_memalign(out, alignment, size);
}

OS_EXPORT void *aligned_alloc(size_t alignment, size_t size) {
    void *pointer = BLOCKS_OFFER(size, alignment);
    return pointer ? pointer : beneath()->aligned_alloc(alignment, size);
}

OS_EXPORT void *memalign(size_t alignment, size_t size) {
    void *pointer = BLOCKS_OFFER(size, alignment);
    return pointer ? pointer : beneath()->memalign(alignment, size);
}

OS_EXPORT void *valloc(size_t size) {
    void *pointer = BLOCKS_OFFER(size, pages_size());
    return pointer ? pointer : beneath()->valloc(size);
}

OS_EXPORT void *pvalloc(size_t size) {
    void *pointer = BLOCKS_OFFER(units_round_up(size, pages_size()), pages_size());
    return pointer ? pointer : beneath()->pvalloc(size);
}

/* C23's sized frees, which the next allocator may lack. */

OS_EXPORT void free_sized(void *pointer, size_t size) {
    (void)size;
    free(pointer);
}

OS_EXPORT void free_aligned_sized(void *pointer, size_t alignment, size_t size) {
    (void)alignment, (void)size;
    free(pointer);
}

/* glibc's extensions. */

OS_EXPORT size_t malloc_usable_size(void *pointer) {
    return label_is_on(pointer) ? blocks_usable_bytes(pointer)
                                : beneath()->malloc_usable_size(pointer);
}

OS_EXPORT int malloc_trim(size_t pad) {
    bool has_released = cache_empty("the program called malloc_trim");
    return beneath()->malloc_trim(pad) || has_released;
}
