/* Prints how each doubtful request ends. Allocators differ, so the test compares the transcripts
 * of one allocator with and without vramgov in front. */
#include <errno.h>
#include <malloc.h>

#include "tests/integration/host/programs/scenario.h"

static volatile size_t zero;

#define SHOW(call, first, second)                                                                  \
    do {                                                                                           \
        errno = 0;                                                                                 \
        show(#call, call, first, second);                                                          \
    } while (0)

static void show(const char *call, void *block, size_t first, size_t second) {
    int error = block ? 0 : errno;
    printf("%s with %#zx, %#zx: %s, errno %d\n", call, first, second, block ? "block" : "NULL",
           error);
    free(block);
}

static void show_posix_memalign(size_t alignment, size_t size) {
    void *const untouched = &alignment;
    void *block = untouched;
    int result = posix_memalign(&block, alignment, size);
    printf("posix_memalign(%#zx, %#zx): %d, %s\n", alignment, size, result,
           block == untouched ? "untouched" : "set");
    if (result == 0)
        free(block);
}

static void show_aligned_forms(size_t alignment, size_t size) {
    show_posix_memalign(alignment, size);
    SHOW(aligned_alloc(alignment, size), alignment, size);
    SHOW(memalign(alignment, size), alignment, size);
}

/* Adding a header, a page or an alignment to these wraps round to a small size. */
SCENARIO(impossible_sizes) {
    static volatile size_t sizes[] = {SIZE_MAX,         SIZE_MAX - 15,      SIZE_MAX - 4095,
                                      SIZE_MAX - 8192,  SIZE_MAX - 2 * MIB, SIZE_MAX - 4 * MIB,
                                      SIZE_MAX / 2 + 1, SIZE_MAX / 2,       (size_t)1 << 60};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        size_t size = sizes[i];
        use_blocks(1, MIB);
        SHOW(malloc(size), size, 0);
        SHOW(calloc(1, size), size, 0);
        SHOW(realloc(NULL, size), size, 0);
        SHOW(valloc(size), size, 0);
        SHOW(pvalloc(size), size, 0);
        show_aligned_forms(64, size);
        show_aligned_forms(4 * MIB, size);
    }
}

/* Each product wraps round to a size that could be served. */
SCENARIO(overflowing_products) {
    static const size_t wrapped[] = {0, 64, LARGE, 4 * MIB};
    for (size_t i = 0; i < COUNT(wrapped); i++) {
        volatile size_t count = SIZE_MAX / 2 + 1 + wrapped[i] / 2;
        SHOW(calloc(count, 2), count, 2);
        SHOW(calloc(2, count), 2, count);
        SHOW(reallocarray(NULL, count, 2), count, 2);
    }
}

SCENARIO(failed_reallocs) {
    static volatile size_t too_large = (size_t)1 << 60;
    for (size_t size = 64; size <= 4 * MIB; size *= 16) {
        SHOW(realloc(filled(size, 0), too_large), size, 0);
        SHOW(reallocarray(filled(size, 0), too_large, 16), size, 0);
    }
}

SCENARIO(odd_alignments) {
    static const size_t alignments[] = {0, 1, 2, 4, 24, 4097, 3 * MIB, SIZE_MAX / 2 + 1, SIZE_MAX};
    for (size_t i = 0; i < COUNT(alignments); i++) {
        show_aligned_forms(alignments[i], 96);
        show_aligned_forms(alignments[i], 3 * MIB);
    }
    show_aligned_forms(4096, MIB + 1);
}

SCENARIO(zero_sizes) {
    free(NULL);
    printf("usable size of NULL: %zu\n", malloc_usable_size(NULL));
    SHOW(malloc(zero), 0, 0);
    SHOW(calloc(zero, MIB), 0, 0);
    SHOW(calloc(SIZE_MAX / 2, zero), 0, 0);
    SHOW(realloc(NULL, zero), 0, 0);
    show_aligned_forms(64, zero);
    show_aligned_forms(MIB, zero);
    for (size_t size = 64; size <= 4 * MIB; size *= 16) {
        SHOW(realloc(filled(size, 0), zero), size, 0);
        SHOW(reallocarray(filled(size, 0), zero, 8), size, 0);
    }
}
