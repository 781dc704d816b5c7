#include "policy/trim_timers.h"

#include "base/rate_limit.h"
#include "policy/gpu_timeouts.h"
#include "tests/unit/unit.h"

enum {
    WORKED = 1,
    GREW = 2,
    OVER = 4,
};

static void expect(struct timers *timers, uint64_t now_ms, int seen, enum timers_action action,
                   uint64_t next_ms) {
    struct timers_look look = {now_ms * MILLISECOND, seen & WORKED, seen & GREW, seen & OVER};
    struct timers_decision decision = timers_decide(timers, look);
    assert_int_equal(decision.action, action);
    assert_int_equal(decision.next_look_ns, next_ms == NEVER ? NEVER : next_ms * MILLISECOND);
}

TEST(idle_empties_once_and_then_nothing_is_due) {
    struct timers timers = timers_start(5 * SECOND);
    expect(&timers, 0, WORKED, TIMERS_WAIT, 100);
    expect(&timers, 100, 0, TIMERS_WAIT, 5000);
    expect(&timers, 4999, 0, TIMERS_WAIT, 5000);
    expect(&timers, 5000, 0, TIMERS_EMPTY_CACHES, NEVER);
    expect(&timers, 9000, 0, TIMERS_WAIT, NEVER);
}

TEST(work_puts_the_idle_trim_off) {
    struct timers timers = timers_start(40 * MILLISECOND);
    expect(&timers, 0, WORKED, TIMERS_WAIT, 10);
    expect(&timers, 50, WORKED, TIMERS_WAIT, 60);
    expect(&timers, 60, 0, TIMERS_WAIT, 90);
    expect(&timers, 90, 0, TIMERS_EMPTY_CACHES, NEVER);
}

TEST(extreme_periods_neither_spin_nor_overflow) {
    struct timers timers = timers_start(0);
    expect(&timers, 7, WORKED, TIMERS_WAIT, 12);
    expect(&timers, 12, 0, TIMERS_EMPTY_CACHES, NEVER);
    timers = timers_start(NEVER - 1);
    expect(&timers, 7, WORKED, TIMERS_WAIT, 107);
    expect(&timers, 107, 0, TIMERS_WAIT, NEVER);
}

TEST(the_ceiling_is_held_at_growth_and_at_a_pause) {
    struct timers timers = timers_start(NEVER);
    expect(&timers, 0, WORKED | GREW, TIMERS_WAIT, 100);
    expect(&timers, 10, WORKED | GREW | OVER, TIMERS_HOLD_CEILING, 110);
    expect(&timers, 110, WORKED | OVER, TIMERS_WAIT, 210);
    expect(&timers, 210, OVER, TIMERS_HOLD_CEILING, NEVER);
}

TEST(an_early_look_is_not_a_pause) {
    struct timers timers = timers_start(0);
    expect(&timers, 0, WORKED | OVER, TIMERS_WAIT, 5);
    expect(&timers, 1, OVER, TIMERS_WAIT, 5);
    expect(&timers, 5, OVER, TIMERS_EMPTY_CACHES, NEVER);
}

TEST(a_busy_program_may_stay_over_for_one_unbroken_second) {
    struct timers timers = timers_start(NEVER);
    expect(&timers, 0, WORKED | OVER, TIMERS_WAIT, 100);
    expect(&timers, 900, WORKED, TIMERS_WAIT, 1000);
    expect(&timers, 1000, WORKED | OVER, TIMERS_WAIT, 1100);
    expect(&timers, 1999, WORKED | OVER, TIMERS_WAIT, 2099);
    expect(&timers, 2000, WORKED | OVER, TIMERS_HOLD_CEILING, 2100);
    expect(&timers, 2100, WORKED | OVER, TIMERS_WAIT, 2200);
}

TEST(a_rate_admits_its_budget_and_counts_the_rest) {
    struct rate rate = {0};
    unsigned dropped;
    for (unsigned i = 0; i < 5; i++)
        assert_int_equal(rate_admits(&rate, i * MILLISECOND, 2, &dropped), i < 2);
    assert_false(rate_admits(&rate, SECOND - 1, 2, &dropped));
    assert_true(rate_admits(&rate, SECOND, 2, &dropped));
    assert_int_equal(dropped, 4);
    assert_true(rate_admits(&rate, SECOND, 2, &dropped));
    assert_int_equal(dropped, 0);
}

TEST(a_new_idle_time_counts_from_the_last_work) {
    struct timers timers = timers_start(NEVER);
    expect(&timers, 1000, WORKED, TIMERS_WAIT, 1100);
    timers_adjust(&timers, 5 * SECOND);
    expect(&timers, 3000, 0, TIMERS_WAIT, 6000);
    timers_adjust(&timers, NEVER);
    expect(&timers, 7000, 0, TIMERS_WAIT, NEVER);
    timers_adjust(&timers, SECOND);
    expect(&timers, 7000, 0, TIMERS_EMPTY_CACHES, NEVER);
    timers_adjust(&timers, SECOND); /* as at every look */
    expect(&timers, 8000, 0, TIMERS_WAIT, NEVER);
}

TEST(a_trim_that_was_put_off_is_tried_again) {
    struct timers timers = timers_start(5 * SECOND);
    expect(&timers, 0, WORKED | GREW | OVER, TIMERS_HOLD_CEILING, 100);
    timers_put_off(&timers, TIMERS_HOLD_CEILING, 0);
    expect(&timers, 100, WORKED | OVER, TIMERS_HOLD_CEILING, 200);
    expect(&timers, 5100, 0, TIMERS_EMPTY_CACHES, NEVER);
    assert_int_equal(timers_put_off(&timers, TIMERS_EMPTY_CACHES, 6 * SECOND), 7 * SECOND);
    expect(&timers, 6500, 0, TIMERS_WAIT, 7000);
    expect(&timers, 7000, 0, TIMERS_EMPTY_CACHES, NEVER);
}

TEST(waits_that_time_out_cost_a_hundredth_of_the_time) {
    struct wait_budget budget = {0};
    uint64_t now_ns = 0, lost_ns = 0;
    for (; now_ns < 100 * SECOND; now_ns += 50 * MILLISECOND) {
        uint64_t wait_ns = wait_budget_ns(budget, now_ns);
        wait_budget_note_timeout(&budget, now_ns += wait_ns, wait_ns);
        lost_ns += wait_ns;
    }
    assert_in_range(lost_ns, SECOND / 2, SECOND + LONGEST_BUDGETED_WAIT_NS + MILLISECOND);
    assert_int_equal(wait_budget_ns(budget, now_ns + 10 * SECOND), LONGEST_BUDGETED_WAIT_NS);
}

MAIN(cmocka_unit_test(a_trim_that_was_put_off_is_tried_again),
     cmocka_unit_test(waits_that_time_out_cost_a_hundredth_of_the_time),
     cmocka_unit_test(idle_empties_once_and_then_nothing_is_due),
     cmocka_unit_test(work_puts_the_idle_trim_off),
     cmocka_unit_test(extreme_periods_neither_spin_nor_overflow),
     cmocka_unit_test(the_ceiling_is_held_at_growth_and_at_a_pause),
     cmocka_unit_test(an_early_look_is_not_a_pause),
     cmocka_unit_test(a_busy_program_may_stay_over_for_one_unbroken_second),
     cmocka_unit_test(a_rate_admits_its_budget_and_counts_the_rest),
     cmocka_unit_test(a_new_idle_time_counts_from_the_last_work))
