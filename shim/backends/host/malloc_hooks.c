/* The C allocation functions. Each offers a large request to vramgov, and passes on whatever that
 * does not serve, so every error is the next allocator's own. */
#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"
#include "base/units.h"
#include "os/os.h"
#include "shim/backends/host/host.h"

/* Kept apart, so that the path of a small request needs no stack frame. */
NOINLINE static void *malloc_caught(size_t size, const void *caller) {
    void *pointer = large_allocate(size, 1, caller);
    return pointer ? pointer : next_allocator()->malloc(size);
}

OS_EXPORT void *malloc(size_t size) {
    return filter_catches(size) ? malloc_caught(size, CALLER) : next_allocator()->malloc(size);
}

OS_EXPORT void *calloc(size_t count, size_t size) {
    size_t total = mul_sat(count, size);
    void *pointer = filter_catches(total) ? large_allocate_zeroed(total, CALLER) : NULL;
    return pointer ? pointer : next_allocator()->calloc(count, size);
}

NOINLINE static void free_candidate(void *pointer, const void *caller) {
    if (header_is_genuine(pointer))
        large_free(pointer, caller);
    else
        next_allocator()->free(pointer);
}

OS_EXPORT void free(void *pointer) {
    if (header_may_be_on(pointer))
        free_candidate(pointer, CALLER);
    else
        next_allocator()->free(pointer);
}

/* realloc. */

/* Moves a small block of the next allocator's into a block of vramgov's. A block that is large
 * already stays with the next allocator, which can grow it without a copy. */
static void *move_in(void *pointer, size_t size, const void *caller) {
    if (!pointer)
        return large_allocate(size, 1, caller);
    size_t usable =
        next_allocator_tells_sizes() ? next_allocator()->malloc_usable_size(pointer) : SIZE_MAX;
    if (usable > LARGE_MIN_BYTES + pages_size()) {
        large_pass_on(size);
        return NULL;
    }
    void *moved = large_allocate(size, 1, caller);
    if (moved) {
        memcpy(moved, pointer, min_u64(size, usable));
        next_allocator()->free(pointer);
    }
    return moved;
}

static void *copy_out(void *pointer, size_t size, const void *caller) {
    size_t usable = large_usable_bytes(pointer);
    void *copy = filter_catches(size) ? large_allocate(size, 1, caller) : NULL;
    if (!copy && !(copy = next_allocator()->malloc(size)))
        return size <= usable ? pointer : NULL;
    memcpy(copy, pointer, min_u64(size, usable));
    large_free(pointer, caller);
    /* Allocators differ on what a size of zero returns. */
    return size > 0 || header_is_on(copy) ? copy : next_allocator()->realloc(copy, 0);
}

static void *resize(void *pointer, size_t size, const void *caller) {
    void *resized = large_resize(pointer, size, caller);
    return resized ? resized : copy_out(pointer, size, caller);
}

OS_EXPORT void *realloc(void *pointer, size_t size) {
    if (header_is_on(pointer))
        return resize(pointer, size, CALLER);
    void *resized = filter_catches(size) ? move_in(pointer, size, CALLER) : NULL;
    return resized ? resized : next_allocator()->realloc(pointer, size);
}

OS_EXPORT void *reallocarray(void *pointer, size_t count, size_t size) {
    size_t total;
    if (__builtin_mul_overflow(count, size, &total))
        return next_allocator()->reallocarray(NULL, count, size);
    return realloc(pointer, total);
}

/* Aligned forms. */

OS_EXPORT int posix_memalign(void **out, size_t alignment, size_t size) {
    void *pointer = alignment >= sizeof(void *) ? LARGE_OFFER(size, alignment) : NULL;
    if (pointer) {
        *out = pointer;
        return 0;
    }
    return next_allocator()->posix_memalign(out, alignment, size);
}

OS_EXPORT void *aligned_alloc(size_t alignment, size_t size) {
    void *pointer = LARGE_OFFER(size, alignment);
    return pointer ? pointer : next_allocator()->aligned_alloc(alignment, size);
}

OS_EXPORT void *memalign(size_t alignment, size_t size) {
    void *pointer = LARGE_OFFER(size, alignment);
    return pointer ? pointer : next_allocator()->memalign(alignment, size);
}

OS_EXPORT void *valloc(size_t size) {
    void *pointer = LARGE_OFFER(size, pages_size());
    return pointer ? pointer : next_allocator()->valloc(size);
}

OS_EXPORT void *pvalloc(size_t size) {
    void *pointer = LARGE_OFFER(round_up(size, pages_size()), pages_size());
    return pointer ? pointer : next_allocator()->pvalloc(size);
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
    return header_is_on(pointer) ? large_usable_bytes(pointer)
                                 : next_allocator()->malloc_usable_size(pointer);
}

OS_EXPORT int malloc_trim(size_t pad) {
    bool has_released = host_cache_empty("the program called malloc_trim");
    return next_allocator()->malloc_trim(pad) || has_released;
}
