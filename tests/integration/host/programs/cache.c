/* Which blocks are kept, and what reusing them saves. */
#include <errno.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/integration/host/programs/scenario.h"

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
        blocks[i] = filled(MIB, 0);
    for (size_t i = 0; i < COUNT(blocks); i += 2)
        free(blocks[i]);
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

/* The first whole page of a block from malloc, whose size in MiB is the argument. Blocks of that
 * size are known to repeat, so that it would be cached. */
static char *page_of_a_block(char **block) {
    size_t size = scenario_number() * MIB, page = (size_t)getpagesize();
    use_blocks(1, size);
    use_blocks(1, size);
    *block = filled(size, 0);
    return *block + page - (uintptr_t)*block % page;
}

SCENARIO(protection_ends_with_the_block) {
    char *block, *page = page_of_a_block(&block);
    CHECK(mprotect(page + 64 * KIB, 64 * KIB, PROT_NONE) == 0);
    free(block);
    use_blocks(2, scenario_number() * MIB);
}

SCENARIO(protection_ends_with_a_block_that_has_grown) {
    char *block, *page = page_of_a_block(&block);
    CHECK(mprotect(page + 64 * KIB, 64 * KIB, PROT_READ) == 0);
    free(realloc(block, (scenario_number() + 1) * MIB));
    use_blocks(2, scenario_number() * MIB);
}

SCENARIO(fork_advice_ends_with_the_block) {
    static const int advice[] = {MADV_DONTFORK, MADV_WIPEONFORK};
    for (size_t i = 0; i < COUNT(advice); i++) {
        char *block, *page = page_of_a_block(&block);
        CHECK(madvise(page, 64 * KIB, advice[i]) == 0);
        free(block);
        char *next = filled(scenario_number() * MIB, 1);
        int status = 1;
        pid_t child = fork();
        if (child == 0)
            _exit(!holds(next, scenario_number() * MIB, 1));
        CHECK(waitpid(child, &status, 0) == child && status == 0);
        free(next);
    }
}

SCENARIO(a_lock_ends_with_the_block) {
    char *block, *page = page_of_a_block(&block);
    CHECK(mlock(page, 4 * KIB) == 0 && locked_bytes() > 0);
    free(block);
    CHECK(locked_bytes() == 0);
}

SCENARIO(a_lock_ends_with_the_part_that_realloc_drops) {
    char *block, *page = page_of_a_block(&block);
    CHECK(mlock(page + 2 * LARGE, 4 * KIB) == 0);
    block = realloc(block, LARGE);
    CHECK(block && locked_bytes() == 0);
    free(block);
}

SCENARIO(a_giant_block_is_kept_once_its_size_has_repeated) {
    CHECK(!was_cached(freed(filled(80 * MIB, 0))));
    CHECK(was_cached(freed(filled(96 * MIB, 0))));
}

SCENARIO(a_giant_block_is_kept_at_once) {
    CHECK(was_cached(freed(filled(80 * MIB, 0))));
}

/* The third is given the second's pages, which are resident although it writes to few. */
SCENARIO(a_sparse_giant_block_is_not_kept) {
    use_blocks(1, 40 * MIB);
    use_blocks(1, 40 * MIB);
    CHECK(!was_cached(freed(fill(malloc(40 * MIB), 20 * MIB, 0))));
    CHECK(!was_cached(freed(filled(40 * MIB, 0))));
}

SCENARIO(cache_24_written_mib_and_more_that_is_not) {
    void *blocks[24];
    for (size_t i = 0; i < COUNT(blocks); i++)
        blocks[i] = fill(malloc(MIB + 64 * KIB), MIB - 4 * KIB, 0);
    for (size_t i = 0; i < COUNT(blocks); i++)
        free(blocks[i]);
    if (scenario_argument_is("trimmed"))
        malloc_trim(0), malloc_trim(0);
}

/* No hook sees these pages arrive. */
SCENARIO(the_cache_gives_way_to_pages_that_are_touched_late) {
    void *place = mmap(NULL, 64 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    size_t before = resident_bytes();
    use_blocks(64, MIB);
    CHECK(place != MAP_FAILED && resident_bytes() >= before + 60 * MIB);
    fill(place, 64 * MIB, 0);
    EVENTUALLY(resident_bytes() < before + 76 * MIB);
}

/* The argument is the alignment. */
SCENARIO(free_twice) {
    void *volatile block = fill(memalign(scenario_number(), MIB), MIB, 0);
    free(block);
    CHECK(write(STDOUT_FILENO, "freed once\n", 11) == 11);
    free(block); // NOLINT(clang-analyzer-unix.Malloc): the fault under test
}
