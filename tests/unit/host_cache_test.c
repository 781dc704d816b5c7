#include "policy/host_cache.h"

#include <string.h>

#include "tests/unit/unit.h"

static struct runs runs;

/* These two speak in MiB. */

static void add(uint64_t start, uint64_t length) {
    assert_true(extents_add(&runs, (struct extent){start * MIB, length * MIB}));
}

#define assert_extent(actual, start_mib, length_mib)                                               \
    do {                                                                                           \
        struct extent seen = actual;                                                               \
        assert_int_equal(seen.length, (length_mib)*MIB);                                           \
        assert_int_equal(seen.start, (start_mib)*MIB);                                             \
    } while (0)

static void clear(void) {
    memset(&runs, 0, sizeof runs);
}

TEST(the_tightest_fit_is_cut_and_the_rest_stays) {
    clear();
    add(100, 20), add(200, 6), add(300, 3), add(400, 8);
    assert_extent(extents_take(&runs, 5 * MIB), 200, 5);
    assert_extent(extents_take(&runs, MIB), 205, 1);
    assert_int_equal(runs.bytes, 31 * MIB);
}

TEST(of_equal_fits_the_latest_is_taken) {
    clear();
    add(100, 4), add(300, 4), add(200, 4);
    assert_extent(extents_take(&runs, 4 * MIB), 200, 4);
    assert_extent(extents_take(&runs, 4 * MIB), 300, 4);
}

TEST(with_no_fit_nothing_is_taken_unless_the_longest_is_asked_for) {
    clear();
    add(100, 1), add(200, 6), add(300, 3);
    assert_extent(extents_take(&runs, 10 * MIB), 0, 0);
    assert_extent(extents_take_longest(&runs, 10 * MIB), 200, 6);
    assert_extent(extents_take_longest(&runs, 2 * MIB), 300, 2);
}

/* Each is 1 MiB longer than the last, and no bin has more than 16. */
TEST(among_a_thousand_lengths_each_request_gets_its_tightest_fit) {
    clear();
    for (uint64_t i = 0; i < 1000; i++)
        add(2000 * (i * 7 % 1000 + 1), i * 7 % 1000 + 1);
    assert_extent(extents_take_longest(&runs, 5000 * MIB), 2000 * 1000, 1000);
    for (uint64_t i = 0; i < 999; i++) {
        uint64_t length = i * 13 % 999 + 1;
        assert_int_equal(extents_take(&runs, length * MIB - 1).start, 2000 * length * MIB);
    }
}

TEST(a_bin_of_runs_that_are_just_too_short_hides_no_longer_one) {
    clear();
    add(100, 900), add(2000, 80);
    for (uint64_t i = 1; i <= 100; i++)
        add(3000 * i, 64);
    assert_extent(extents_take(&runs, 65 * MIB), 2000, 65);
    assert_extent(extents_take(&runs, 64 * MIB), 300000, 64);
}

TEST(a_run_that_is_cut_keeps_its_age) {
    clear();
    add(100, 8), add(200, 2);
    assert_extent(extents_take(&runs, 4 * MIB), 100, 4);
    assert_extent(extents_evict(&runs, 2 * MIB), 104, 4);
}

TEST(neighbours_are_joined) {
    clear();
    add(100, 2), add(105, 4), add(110, 1), add(102, 3);
    assert_int_equal(runs.count, 2);
    assert_extent(extents_take(&runs, 9 * MIB), 100, 9);
}

TEST(a_block_grows_only_into_what_follows_it) {
    clear();
    add(100, 4);
    assert_extent(extents_take_at(&runs, 101 * MIB, MIB), 0, 0);
    assert_extent(extents_take_at(&runs, 100 * MIB, MIB), 100, 1);
    assert_extent(extents_take_at(&runs, 101 * MIB, 9 * MIB), 101, 3);
}

TEST(the_least_recently_freed_goes_first) {
    clear();
    add(300, 4), add(100, 4), add(200, 4);
    assert_extent(extents_evict(&runs, 12 * MIB), 0, 0);
    assert_extent(extents_evict(&runs, 4 * MIB), 300, 4);
    assert_extent(extents_evict(&runs, 4 * MIB), 100, 4);
    assert_extent(extents_evict(&runs, 4 * MIB), 0, 0);
}

TEST(a_joined_extent_loses_its_colder_end) {
    clear();
    add(100, 4), add(104, 4), add(108, 4);
    assert_extent(extents_evict(&runs, 8 * MIB), 100, 4);
    clear();
    add(108, 4), add(104, 4), add(100, 4);
    assert_extent(extents_evict(&runs, 8 * MIB), 108, 4);
}

TEST(an_eviction_breaks_no_huge_page) {
    clear();
    add(101, 10);
    assert_extent(extents_evict(&runs, 8 * MIB), 108, 3);
    clear();
    add(101, 4), add(105, 6);
    assert_extent(extents_evict(&runs, 8 * MIB), 101, 3);
}

TEST(a_full_table_refuses_and_then_gives_up_its_oldest) {
    clear();
    for (uint64_t i = 1; i <= MAX_RUNS; i++)
        add(i * 10, 1);
    assert_false(extents_add(&runs, (struct extent){MIB, MIB}));
    add(21, 1);
    assert_extent(extents_evict(&runs, UNLIMITED), 10, 1);
    assert_extent(extents_evict(&runs, UNLIMITED), 0, 0);
}

TEST(a_long_run_is_evicted_in_pieces) {
    clear();
    add(101, 100);
    for (struct extent victim; (victim = extents_evict(&runs, 0)).length > 0;)
        assert_true(victim.length <= EXTENTS_LONGEST_VICTIM);
    assert_int_equal(runs.bytes, 0);
}

/* A model in which each unit of a small address space is cached or not. */

enum {
    UNITS = 400,
    UNIT = 512 * KIB,
};

static bool is_cached[UNITS];

static void flip(struct extent extent, bool to) {
    assert_int_equal(extent.start % UNIT + extent.length % UNIT, 0);
    for (uint64_t unit = extent.start / UNIT; unit < extent_end(extent) / UNIT; unit++) {
        assert_int_not_equal(is_cached[unit], to);
        is_cached[unit] = to;
    }
}

static void free_some(uint64_t first, uint64_t most) {
    uint64_t count = 0;
    while (count < most && first + count < UNITS && !is_cached[first + count])
        count++;
    struct extent freed = {first * UNIT, count * UNIT};
    flip(freed, true);
    assert_true(count == 0 || extents_add(&runs, freed));
}

TEST(no_page_is_lost_or_given_out_twice) {
    clear();
    uint64_t seed = 1;
    for (int step = 0; step < 100000; step++) {
        uint64_t unit = random_below(&seed, UNITS), count = 1 + random_below(&seed, 20);
        uint64_t operation = random_below(&seed, 6);
        if (operation < 3)
            free_some(unit, count);
        else
            flip(operation == 3   ? extents_take(&runs, count * UNIT)
                 : operation == 4 ? extents_take_at(&runs, unit * UNIT, count * UNIT)
                                  : extents_evict(&runs, unit * UNIT),
                 false);
        uint64_t units = 0, stretches = 0;
        for (int i = 0; i < UNITS; i++)
            units += is_cached[i], stretches += is_cached[i] && (i == 0 || !is_cached[i - 1]);
        assert_int_equal(runs.bytes, units * UNIT);
        assert_int_equal(runs.count, stretches);
    }
}

MAIN(cmocka_unit_test(the_tightest_fit_is_cut_and_the_rest_stays),
     cmocka_unit_test(of_equal_fits_the_latest_is_taken),
     cmocka_unit_test(with_no_fit_nothing_is_taken_unless_the_longest_is_asked_for),
     cmocka_unit_test(among_a_thousand_lengths_each_request_gets_its_tightest_fit),
     cmocka_unit_test(a_bin_of_runs_that_are_just_too_short_hides_no_longer_one),
     cmocka_unit_test(a_run_that_is_cut_keeps_its_age), cmocka_unit_test(neighbours_are_joined),
     cmocka_unit_test(a_block_grows_only_into_what_follows_it),
     cmocka_unit_test(the_least_recently_freed_goes_first),
     cmocka_unit_test(a_joined_extent_loses_its_colder_end),
     cmocka_unit_test(an_eviction_breaks_no_huge_page),
     cmocka_unit_test(a_full_table_refuses_and_then_gives_up_its_oldest),
     cmocka_unit_test(a_long_run_is_evicted_in_pieces),
     cmocka_unit_test(no_page_is_lost_or_given_out_twice))
