#include "policy/budget.h"

#include "tests/unit/unit.h"

static const struct card CARD = {16 * GIB, 10 * GIB};

TEST(a_reservation_counts_until_it_ends) {
    struct budget budget = {1024 * MIB};
    assert_int_equal(budget_try_reserve(&budget, 600 * MIB), 0);
    assert_int_equal(budget_try_reserve(&budget, 600 * MIB), 176 * MIB);
    budget_charge(&budget, USE_PLAIN, 500 * MIB);
    budget_unreserve(&budget, 600 * MIB);
    assert_int_equal(budget_try_reserve(&budget, 524 * MIB + 1), 1);
    assert_int_equal(budget_try_reserve(&budget, 524 * MIB), 0);
}

TEST(no_size_wraps_around) {
    struct budget budget = {GIB}, unlimited = {UNLIMITED};
    budget_charge(&budget, USE_PLAIN, MIB);
    assert_true(budget_try_reserve(&budget, UNLIMITED - 1) > 0);
    assert_int_equal(budget_try_reserve(&unlimited, UNLIMITED), 0);
    assert_int_equal(round_up(UNLIMITED - 1, 512), UNLIMITED);
    assert_int_equal(mul_sat(TIB, TIB), UNLIMITED);
}

TEST(the_peak_keeps_its_parts) {
    struct budget budget = {UNLIMITED};
    budget_charge(&budget, USE_POOLS, 3 * MIB);
    budget_charge(&budget, USE_PLAIN, 2 * MIB);
    budget_refund(&budget, USE_POOLS, 3 * MIB);
    budget_charge(&budget, USE_ARRAYS, MIB);
    assert_int_equal(budget.peak.total_bytes, 5 * MIB);
    assert_int_equal(budget.peak.bytes[USE_POOLS], 3 * MIB);
    assert_int_equal(budget.peak.bytes[USE_ARRAYS], 0);
}

static void assert_view(uint64_t limit_bytes, uint64_t total_gib, uint64_t free_gib) {
    struct budget budget = {limit_bytes};
    budget_charge(&budget, USE_PLAIN, 3 * GIB);
    struct card view = budget_view(&budget, CARD, GIB);
    assert_int_equal(view.total_bytes, total_gib * GIB);
    assert_int_equal(view.free_bytes, free_gib * GIB);
}

TEST(the_view_promises_neither_more_than_the_limit_nor_than_the_card) {
    assert_view(4 * GIB, 4, 2);
    assert_view(15 * GIB, 15, 11);
    assert_view(64 * GIB, 16, 11);
    assert_view(UNLIMITED, 16, 11);
    assert_view(GIB, 1, 0);
}

TEST(a_suggestion_has_six_tenths_of_headroom) {
    assert_int_equal(budget_suggested_limit(1165 * MIB, 0), 1920 * MIB);
    assert_int_equal(budget_suggested_limit(16 * MIB, 128 * MIB), 192 * MIB);
    assert_int_equal(budget_suggested_limit(1, 0), 64 * MIB);
    assert_int_equal(budget_suggested_limit(0, 0), 0);
}

MAIN(cmocka_unit_test(a_reservation_counts_until_it_ends), cmocka_unit_test(no_size_wraps_around),
     cmocka_unit_test(the_peak_keeps_its_parts),
     cmocka_unit_test(the_view_promises_neither_more_than_the_limit_nor_than_the_card),
     cmocka_unit_test(a_suggestion_has_six_tenths_of_headroom))
