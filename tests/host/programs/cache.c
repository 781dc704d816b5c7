/* Which blocks are kept, and what reusing them saves. */
#include <errno.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/host/programs/scenario.h"

static volatile size_t zero;

static uintptr_t freed(void *block) {
    uintptr_t address = (uintptr_t)block;
    free(block);
    return address; // NOLINT(clang-analyzer-unix.Malloc): only the kernel is asked about it
}

/* With huge pages, even fresh memory faults so little that reuse would not show. */
static void forbid_huge_pages(void) {
    CHECK(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0) == 0);
}

static long pages_in(size_t size) {
    return (long)(size / getpagesize());
}

SCENARIO(say_whether_governed) {
    puts(malloc_is_governed() ? "governed" : "passed on");
}

SCENARIO(every_form_is_cached_from_the_threshold_up) {
    void *by_posix = NULL;
    CHECK(posix_memalign(&by_posix, 64, LARGE) == 0);
    void *blocks[] = {
        by_posix,
        malloc(LARGE),
        calloc(LARGE / 8, 8),
        realloc(NULL, LARGE),
        realloc(malloc(8), LARGE),
        reallocarray(NULL, LARGE / 8, 8),
        aligned_alloc(4096, LARGE),
        memalign(4 * MIB, LARGE),
        valloc(LARGE),
        pvalloc(LARGE),
    };
    for (size_t i = 0; i < COUNT(blocks); i++)
        CHECK(was_cached(freed(fill(blocks[i], LARGE, 0))));
    CHECK(!was_cached(freed(filled(LARGE - 1, 0))));
}

SCENARIO(huge_blocks_are_advised_and_can_be_all_huge_pages) {
    for (size_t size = 2 * MIB; size < 20 * MIB; size = 2 * size + 4 * KIB) {
        uintptr_t address = (uintptr_t)malloc(size);
        CHECK(is_advised_huge(address) && is_advised_huge(address + size - 1));
        /* A header may come first, but no more than a page of it. */
        CHECK(address % (2 * MIB) <= (size_t)getpagesize());
    }
}

SCENARIO(a_block_that_grows_huge_is_advised) {
    void *grown = realloc(filled(MIB, 0), 8 * MIB);
    CHECK(is_advised_huge((uintptr_t)grown + 4 * MIB));
    use_blocks(1, MIB);
    void *reused = malloc(8 * MIB);
    CHECK(is_advised_huge((uintptr_t)reused + 4 * MIB));
    free(grown);
    free(reused);
}

SCENARIO(a_repeated_shape_soon_stops_faulting) {
    forbid_huge_pages();
    for (int round = 0; round < 3; round++)
        use_blocks(4, 3 * MIB);
    long before = page_faults();
    for (int round = 0; round < 10; round++)
        use_blocks(4, 3 * MIB);
    CHECK(page_faults() - before < pages_in(MIB));
}

/* The sizes add up to about five times the last. */
SCENARIO(growing_shapes_fault_little) {
    forbid_huge_pages();
    long before = page_faults();
    size_t last = 0;
    for (size_t size = LARGE; size < 24 * MIB; size += size / 4)
        use_blocks(1, last = size);
    CHECK(page_faults() - before < 2 * pages_in(last));
}

/* The argument is the ceiling in MiB. */
SCENARIO(the_cache_stays_under_the_ceiling) {
    size_t before = resident_bytes(), ceiling = scenario_number() * MIB, most = 0;
    for (size_t size = LARGE; size < 5 * MIB; size += size / 2) {
        use_blocks(24 * MIB / size < 64 ? 24 * MIB / size : 64, size);
        size_t now = resident_bytes();
        CHECK(now <= before + ceiling + MIB);
        most = now > most ? now : most;
    }
    CHECK(most + MIB >= before + ceiling / 2);
}

static int by_address(const void *left, const void *right) {
    uintptr_t a = (uintptr_t) * (void *const *)left, b = (uintptr_t) * (void *const *)right;
    return (a > b) - (a < b);
}

/* For a ceiling of 8 MiB, which holds seven of these blocks and part of an eighth. Every other one
 * stays live, since cached neighbours are joined and then share the age of the newest. */
SCENARIO(the_oldest_blocks_go_first) {
    void *blocks[32];
    uintptr_t addresses[COUNT(blocks) / 2];
    use_blocks(8, MIB); /* the worker's stack must not land on an evicted block */
    EVENTUALLY(worker_count() == 1);
    for (size_t i = 0; i < COUNT(blocks); i++)
        blocks[i] = filled(MIB, 0);
    qsort(blocks, COUNT(blocks), sizeof *blocks, by_address);
    malloc_trim(0);
    for (size_t i = 0; i < COUNT(addresses); i++)
        addresses[i] = freed(blocks[2 * (i * 7 % COUNT(addresses))]);
    for (size_t i = 0; i < 8; i++)
        CHECK(!is_resident(addresses[i]));
    for (size_t i = COUNT(addresses) - 7; i < COUNT(addresses); i++)
        CHECK(is_resident(addresses[i]));
}

/* For a ceiling of 8 MiB. */
SCENARIO(a_block_over_the_ceiling_is_not_kept) {
    size_t before = resident_bytes();
    use_blocks(1, 9 * MIB);
    CHECK(resident_bytes() < before + MIB);
}

SCENARIO(malloc_trim_empties_the_cache) {
    size_t before = resident_bytes();
    use_blocks(8, 2 * MIB);
    CHECK(resident_bytes() >= before + 16 * MIB);
    CHECK(malloc_trim(0) == 1);
    CHECK(resident_bytes() < before + MIB);
}

SCENARIO(a_huge_calloc_stays_untouched) {
    for (size_t cached = 0; cached < 2; cached++) {
        malloc_trim(0);
        use_blocks(cached, 4 * MIB);
        size_t before = resident_bytes();
        char *block = calloc(512, MIB);
        CHECK(block && resident_bytes() < before + 5 * MIB);
        CHECK(is_zero(block, 5 * MIB) && block[512 * MIB - 1] == 0);
        free(block);
    }
}

/* A lazy calloc that is freed and asked for again must not be paid for the second time. */
SCENARIO(a_reused_untouched_calloc_stays_untouched) {
    size_t before = resident_bytes();
    for (int round = 0; round < 3; round++) {
        void *block = calloc(256, MIB);
        CHECK(block && resident_bytes() < before + 8 * MIB);
        free(block);
    }
}

/* For a ceiling of 0. */
SCENARIO(realloc_gives_back_what_it_no_longer_needs) {
    size_t before = resident_bytes();
    void *block = realloc(filled(16 * MIB, 0), MIB);
    CHECK(block && resident_bytes() < before + 3 * MIB);
    free(block);
    block = realloc(filled(16 * MIB, 0), 100);
    CHECK(block && resident_bytes() < before + MIB);
    free(block);
    free(realloc(filled(16 * MIB, 0), zero));
    CHECK(resident_bytes() < before + MIB);
}

static void *ask_as_named(void *live, size_t size) {
    if (scenario_argument_is("realloc"))
        return realloc(live, size);
    if (scenario_argument_is("calloc"))
        return calloc(1, size);
    return scenario_argument_is("memalign") ? memalign(4 * MIB, size) : malloc(size);
}

/* Live blocks lie between the cached ones, so that no large request can be made of them. */
static void cache_32_mib_in_pieces(void) {
    static void *blocks[64];
    for (size_t i = 0; i < COUNT(blocks); i++)
        blocks[i] = malloc(MIB);
    for (size_t i = 0; i < COUNT(blocks); i += 2)
        free(fill(blocks[i], MIB, 0));
}

SCENARIO(the_cache_gives_way_when_address_space_runs_out) {
    void *live = filled(MIB, 9);
    cache_32_mib_in_pieces();
    EVENTUALLY(worker_count() == 1);
    rlim_t limit = address_space_bytes() + 4 * MIB;
    CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){limit, limit}) == 0);
    errno = EDOM;
    void *block = ask_as_named(live, 20 * MIB);
    CHECK(block && errno == EDOM);
    CHECK(!scenario_argument_is("realloc") || holds(block, MIB, 9));
    fill(block, 20 * MIB, 1);
    CHECK(!ask_as_named(block, 512 * MIB) && errno == ENOMEM);
    CHECK(holds(block, 20 * MIB, 1));
}

SCENARIO(the_cache_gives_way_to_small_requests) {
    use_blocks(16, 2 * MIB);
    rlim_t limit = address_space_bytes() + MIB;
    CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){limit, limit}) == 0);
    static void *blocks[256];
    for (size_t i = 0; i < COUNT(blocks); i++)
        CHECK(blocks[i] = malloc(64 * KIB));
}

SCENARIO(protection_and_advice_end_with_the_block) {
    size_t page = (size_t)getpagesize();
    char *block = fill(memalign(page, 8 * MIB), 8 * MIB, 0);
    CHECK(madvise(block, 8 * MIB, MADV_DONTFORK) == 0 && mprotect(block, page, PROT_NONE) == 0);
    free(block);
    char *next = filled(7 * MIB, 1);
    int status = 1;
    pid_t child = fork();
    if (child == 0)
        _exit(!holds(next, 7 * MIB, 1));
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static char *partly_locked_block(void) {
    size_t page = (size_t)getpagesize();
    char *block = fill(memalign(page, 8 * MIB), 8 * MIB, 0);
    CHECK(mlock(block + 2 * MIB, page) == 0);
    return block;
}

static void check_that_the_next_block_is_unlocked(void) {
    char *next = memalign((size_t)getpagesize(), 6 * MIB);
    CHECK(next && madvise(next, 6 * MIB, MADV_DONTNEED) == 0); /* refused for locked pages */
    CHECK(was_cached(freed(fill(next, 6 * MIB, 1))));
}

SCENARIO(a_lock_ends_with_the_block) {
    free(partly_locked_block());
    check_that_the_next_block_is_unlocked();
}

SCENARIO(a_lock_ends_with_the_part_that_realloc_drops) {
    char *shrunk = realloc(partly_locked_block(), MIB);
    check_that_the_next_block_is_unlocked();
    free(shrunk);
}

/* The C library frees these itself as the stream grows. */
SCENARIO(memory_streams_soon_stop_faulting) {
    static char text[MIB];
    long faults = 0;
    for (int round = -10; round < 100; round++) {
        faults = round == 0 ? page_faults() : faults;
        char *buffer;
        size_t size;
        FILE *stream = open_memstream(&buffer, &size);
        CHECK(stream && fwrite(text, 1, MIB, stream) == MIB && fclose(stream) == 0);
        free(buffer);
    }
    CHECK(page_faults() - faults < 100);
}

/* The argument is the alignment. */
SCENARIO(free_twice) {
    void *volatile block = fill(memalign(scenario_number(), MIB), MIB, 0);
    free(block);
    CHECK(write(STDOUT_FILENO, "freed once\n", 11) == 11);
    free(block); // NOLINT(clang-analyzer-unix.Malloc): the fault under test
}
