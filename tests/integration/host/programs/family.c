/* What every allocator must do, at sizes on both sides of each threshold. */
#include <errno.h>
#include <malloc.h>
#include <unistd.h>

#include "tests/integration/host/programs/scenario.h"

/* New in C23, so most allocators lack them. */
__attribute__((weak)) void free_sized(void *block, size_t size);
__attribute__((weak)) void free_aligned_sized(void *block, size_t alignment, size_t size);

static const size_t SIZES[] = {
    1, 4000, LARGE - 1, LARGE, LARGE + 1, MIB - 16, 2 * MIB - 1, 2 * MIB, 3 * MIB + 5,
};

#define FOR_EACH_SIZE(size)                                                                        \
    for (size_t size##_at = 0, size; size##_at < COUNT(SIZES) && (size = SIZES[size##_at]);        \
         size##_at++)

static void *by_posix_memalign(size_t alignment, size_t size) {
    void *block;
    CHECK(posix_memalign(&block, alignment, size) == 0);
    return block;
}

/* Every usable byte is the program's, and realloc must bring them all along. */
static void use_up(void *block, size_t size) {
    size_t usable = malloc_usable_size(block);
    CHECK(usable >= size);
    fill(block, usable, size);
    CHECK(malloc_usable_size(block) == usable);
    block = realloc(block, usable + LARGE);
    CHECK(holds(block, usable, size));
    free(block);
}

SCENARIO(blocks_are_aligned_and_apart) {
    void *blocks[3 * COUNT(SIZES)];
    for (size_t i = 0; i < COUNT(blocks); i++) {
        blocks[i] = malloc(SIZES[i / 3]);
        CHECK(is_aligned(blocks[i], SIZES[i / 3] < 16 ? 8 : 16));
        fill(blocks[i], malloc_usable_size(blocks[i]), i);
    }
    for (size_t i = 0; i < COUNT(blocks); i++) {
        CHECK(holds(blocks[i], malloc_usable_size(blocks[i]), i));
        free(blocks[i]);
    }
}

SCENARIO(all_of_the_usable_size_survives_realloc) {
    FOR_EACH_SIZE(size) {
        use_up(malloc(size), size);
    }
}

SCENARIO(calloc_zeroes_whatever_was_freed_before) {
    FOR_EACH_SIZE(before) {
        FOR_EACH_SIZE(size) {
            malloc_trim(0);
            void *dirty = malloc(before);
            free(fill(dirty, malloc_usable_size(dirty), 0));
            void *block = calloc(size, 1);
            CHECK(is_zero(block, size));
            free(block);
        }
    }
}

SCENARIO(calloc_zeroes_a_block_that_shrank_and_grew) {
    void *shrunk = realloc(filled(3 * MIB, 0), LARGE + 100);
    CHECK(shrunk);
    free(shrunk);
    void *block = calloc(3, MIB);
    CHECK(is_zero(block, 3 * MIB));
    free(block);
}

SCENARIO(realloc_keeps_contents_between_any_two_sizes) {
    FOR_EACH_SIZE(from) {
        FOR_EACH_SIZE(to) {
            void *block = realloc(fill(realloc(NULL, from), from, to), to);
            CHECK(holds(block, from < to ? from : to, to));
            CHECK(malloc_usable_size(block) >= to);
            free(fill(block, to, 0));
        }
    }
}

SCENARIO(reallocarray_grows_and_shrinks_in_steps) {
    size_t count = 100;
    void *block = fill(reallocarray(NULL, count, 8), count * 8, 7);
    for (; count < MIB; count += count / 2) {
        block = reallocarray(block, count + count / 2, 8);
        CHECK(holds(block, count * 8, 7));
        fill(block, (count + count / 2) * 8, 7);
    }
    for (; count > 0; count /= 3) {
        block = reallocarray(block, 8, count);
        CHECK(holds(block, count * 8, 7));
    }
    free(block);
}

SCENARIO(a_failed_realloc_leaves_the_block_intact) {
    static volatile size_t too_large[] = {SIZE_MAX, SIZE_MAX - 4096, SIZE_MAX / 2, (size_t)1 << 60};
    FOR_EACH_SIZE(size) {
        void *block = filled(size, 3);
        for (size_t i = 0; i < COUNT(too_large); i++) {
            CHECK(!realloc(block, too_large[i]));
            CHECK(!reallocarray(block, too_large[i], 16));
        }
        CHECK(holds(block, size, 3));
        use_up(block, size);
    }
}

SCENARIO(every_aligned_form_aligns) {
    void *(*const forms[])(size_t, size_t) = {by_posix_memalign, aligned_alloc, memalign};
    static const size_t sizes[] = {64, LARGE, 2 * MIB + 64};
    for (size_t alignment = 8; alignment <= 8 * MIB; alignment *= 2) {
        for (size_t i = 0; i < COUNT(forms) * COUNT(sizes); i++) {
            size_t size = sizes[i / COUNT(forms)];
            void *block = forms[i % COUNT(forms)](alignment, size);
            CHECK(is_aligned(block, alignment) && malloc_usable_size(block) >= size);
            free(fill(block, size, 0));
        }
    }
}

SCENARIO(aligned_blocks_survive_realloc) {
    for (size_t alignment = 64; alignment <= 4 * MIB; alignment *= 16) {
        use_up(memalign(alignment, LARGE), LARGE);
        void *shrunk = realloc(fill(memalign(alignment, 3 * MIB), 3 * MIB, 5), 5000);
        CHECK(holds(shrunk, 5000, 5));
        free(shrunk);
    }
}

SCENARIO(valloc_aligns_to_a_page) {
    FOR_EACH_SIZE(size) {
        void *block = valloc(size);
        CHECK(is_aligned(block, getpagesize()));
        use_up(block, size);
    }
}

SCENARIO(pvalloc_gives_whole_pages) {
    size_t page = getpagesize();
    FOR_EACH_SIZE(size) {
        void *block = pvalloc(size);
        CHECK(is_aligned(block, page));
        use_up(block, (size + page - 1) / page * page);
    }
}

SCENARIO(sized_frees_free) {
    CHECK(free_sized && free_aligned_sized);
    free_sized(NULL, 0);
    free_aligned_sized(NULL, 64, 0);
    static const size_t sizes[] = {64 * KIB, LARGE};
    size_t before = resident_bytes();
    for (size_t i = 0; i < 1000; i++) {
        size_t size = sizes[i % 2];
        free_sized(filled(size, 0), size);
        free_aligned_sized(fill(aligned_alloc(64, size), size, 0), 64, size);
    }
    CHECK(resident_bytes() < before + 16 * MIB);
}

/* It frees enough to start the worker and write to the log, which are full of system calls. */
SCENARIO(success_and_free_leave_errno_alone) {
    errno = EDOM;
    FOR_EACH_SIZE(size) {
        void *blocks[] = {malloc(size), calloc(1, size), memalign(64, size), valloc(size)};
        CHECK(errno == EDOM);
        for (size_t i = 0; i < COUNT(blocks); i++) {
            void *grown = realloc(blocks[i], 2 * size);
            CHECK(grown && malloc_usable_size(grown) > 0 && errno == EDOM);
            free(grown);
            CHECK(errno == EDOM);
        }
    }
}
