#include "policy/host_footprint.h"

#include "tests/unit/unit.h"

/* A process that has needed 100 MiB, and now holds 60 of them in the cache. */
static struct footprint after_a_peak(void) {
    struct footprint footprint = {0};
    footprint_measure(&footprint, 100 * MIB, true);
    footprint_confirm(&footprint, 100 * MIB);
    return footprint;
}

static uint64_t allowed_mib(const struct footprint *footprint) {
    return (footprint_allowance(footprint, 60 * MIB) - FOOTPRINT_FLOOR) / MIB;
}

TEST(the_cache_may_fill_the_gap_to_the_peak_and_gives_way_to_any_growth) {
    struct footprint footprint = after_a_peak();
    assert_int_equal(allowed_mib(&footprint), 60);
    footprint_grow(&footprint, 10 * MIB);
    assert_int_equal(allowed_mib(&footprint), 50);
    footprint_measure(&footprint, 130 * MIB, false);
    assert_int_equal(allowed_mib(&footprint), 30);
    footprint_grow(&footprint, GIB);
    assert_int_equal(allowed_mib(&footprint), 0);
}

TEST(memory_that_is_never_written_raises_no_peak) {
    struct footprint footprint = after_a_peak();
    footprint_grow(&footprint, GIB);
    footprint_measure(&footprint, 100 * MIB, false);
    assert_int_equal(footprint_unconfirmed(&footprint, 60 * MIB), GIB - 60 * MIB);
    footprint_measure(&footprint, 100 * MIB, true);
    footprint_confirm(&footprint, 40 * MIB);
    assert_int_equal(footprint_unconfirmed(&footprint, 60 * MIB), 0);
    assert_int_equal(allowed_mib(&footprint), 60);
}

TEST(only_a_miss_of_what_gave_way_widens_the_headroom_and_only_so_far) {
    struct footprint footprint = after_a_peak();
    footprint_note_miss(&footprint, 8 * MIB, GIB);
    assert_int_equal(allowed_mib(&footprint), 60);
    footprint_note_giving_way(&footprint, 5 * MIB, true);
    footprint_note_miss(&footprint, 8 * MIB, GIB);
    assert_int_equal(allowed_mib(&footprint), 65);
    footprint_note_giving_way(&footprint, 50 * MIB, true);
    footprint_note_miss(&footprint, 50 * MIB, 80 * MIB);
    assert_int_equal(allowed_mib(&footprint), 80);
}

TEST(giving_way_once_to_other_growth_widens_little) {
    struct footprint footprint = after_a_peak();
    footprint_note_giving_way(&footprint, 48 * MIB, false);
    footprint_note_miss(&footprint, 48 * MIB, GIB);
    assert_int_equal(allowed_mib(&footprint), 63);
}

TEST(widened_headroom_adds_nothing_to_a_higher_peak) {
    struct footprint footprint = after_a_peak();
    footprint_note_giving_way(&footprint, 20 * MIB, true);
    footprint_note_miss(&footprint, 20 * MIB, GIB);
    footprint_confirm(&footprint, 130 * MIB);
    assert_int_equal(allowed_mib(&footprint), 90);
}

/* Whether the cache had to give way to it. */
static bool map_and_write(struct footprint *footprint, uint64_t bytes, uint64_t written_bytes) {
    footprint_note_mapping(footprint, bytes, 60 * MIB);
    bool gave_way = footprint_allowance(footprint, 60 * MIB) < 60 * MIB;
    footprint_measure(footprint, 100 * MIB + written_bytes, true);
    footprint_measure(footprint, 100 * MIB, true);
    return gave_way;
}

TEST(the_cache_stops_giving_way_to_mappings_that_stay_sparse) {
    struct footprint footprint = after_a_peak();
    for (int round = 0; round < 5; round++)
        assert_true(map_and_write(&footprint, 64 * MIB, 64 * MIB));
    for (int round = 0; round < 5; round++)
        assert_int_equal(map_and_write(&footprint, 64 * MIB, MIB), round < 2);
    assert_true(map_and_write(&footprint, GIB, MIB));
    assert_false(map_and_write(&footprint, GIB, MIB));
    footprint_note_giving_way(&footprint, 20 * MIB, false);
    assert_true(map_and_write(&footprint, 64 * MIB, MIB));
}

TEST(a_restart_forgets_the_peak) {
    struct footprint footprint = after_a_peak();
    footprint_restart(&footprint);
    assert_int_equal(allowed_mib(&footprint), 0);
}

MAIN(cmocka_unit_test(giving_way_once_to_other_growth_widens_little),
     cmocka_unit_test(the_cache_may_fill_the_gap_to_the_peak_and_gives_way_to_any_growth),
     cmocka_unit_test(memory_that_is_never_written_raises_no_peak),
     cmocka_unit_test(only_a_miss_of_what_gave_way_widens_the_headroom_and_only_so_far),
     cmocka_unit_test(widened_headroom_adds_nothing_to_a_higher_peak),
     cmocka_unit_test(the_cache_stops_giving_way_to_mappings_that_stay_sparse),
     cmocka_unit_test(a_restart_forgets_the_peak))
