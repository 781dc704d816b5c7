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

/* The next allocator may have failed for want of what the cache holds, as under RLIMIT_AS. */
#define FROM_BENEATH(pointer, call)                                                                \
    ((pointer) || ((pointer) = beneath()->call) || !cache_empty("out of memory")                   \
         ? (pointer)                                                                               \
         : beneath()->call)

OS_EXPORT void *malloc(size_t size) {
    void *pointer = BLOCKS_OFFER(size, 1);
    return FROM_BENEATH(pointer, malloc(size));
}

OS_EXPORT void *calloc(size_t count, size_t size) {
    size_t total = units_times(count, size);
    void *pointer = total >= BLOCKS_LEAST_BYTES ? blocks_allocate_zeroed(total, CALLER) : NULL;
    return FROM_BENEATH(pointer, calloc(count, size));
}

OS_EXPORT void free(void *pointer) {
    if (label_is_on(pointer))
        blocks_free(pointer, CALLER);
    else
        beneath()->free(pointer);
}

/* realloc. */

static void *move_in(void *pointer, size_t size, const void *caller) {
    void *large = !pointer || beneath_tells_sizes() ? blocks_allocate(size, 1, caller) : NULL;
    if (large && pointer) {
        memcpy(large, pointer, units_least(size, beneath()->malloc_usable_size(pointer)));
        beneath()->free(pointer);
    }
    return large;
}

static void *copy_out(void *pointer, size_t size, const void *caller) {
    size_t usable = blocks_usable_bytes(pointer);
    void *copy = size >= BLOCKS_LEAST_BYTES ? blocks_allocate(size, 1, caller) : NULL;
    if (!copy && !(copy = beneath()->malloc(size)))
        return size <= usable ? pointer : NULL;
    memcpy(copy, pointer, units_least(size, usable));
    blocks_free(pointer, caller);
    /* Allocators differ on what a size of zero returns. */
    return size > 0 ? copy : beneath()->realloc(copy, 0);
}

static void *resize(void *pointer, size_t size, const void *caller) {
    void *resized = size >= BLOCKS_LEAST_BYTES ? blocks_resize(pointer, size, caller) : NULL;
    return resized ? resized : copy_out(pointer, size, caller);
}

OS_EXPORT void *realloc(void *pointer, size_t size) {
    if (label_is_on(pointer))
        return resize(pointer, size, CALLER);
    void *resized = size >= BLOCKS_LEAST_BYTES ? move_in(pointer, size, CALLER) : NULL;
    return size > 0 ? FROM_BENEATH(resized, realloc(pointer, size))
                    : beneath()->realloc(pointer, 0);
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
    int error = beneath()->posix_memalign(out, alignment, size);
    bool may_succeed_now = error == ENOMEM && cache_empty("out of memory");
    return may_succeed_now ? beneath()->posix_memalign(out, alignment, size) : error;
}

OS_EXPORT void *aligned_alloc(size_t alignment, size_t size) {
    void *pointer = BLOCKS_OFFER(size, alignment);
    return FROM_BENEATH(pointer, aligned_alloc(alignment, size));
}

OS_EXPORT void *memalign(size_t alignment, size_t size) {
    void *pointer = BLOCKS_OFFER(size, alignment);
    return FROM_BENEATH(pointer, memalign(alignment, size));
}

OS_EXPORT void *valloc(size_t size) {
    void *pointer = BLOCKS_OFFER(size, pages_size());
    return FROM_BENEATH(pointer, valloc(size));
}

OS_EXPORT void *pvalloc(size_t size) {
    void *pointer = BLOCKS_OFFER(units_round_up(size, pages_size()), pages_size());
    return FROM_BENEATH(pointer, pvalloc(size));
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
