#include "policy/spill_timers.h"

#include "policy/gpu_timeouts.h"
#include "tests/unit/unit.h"

enum {
    WORKED = 1,
    SUBMITTED = 2,
    CAUSE = 4,
    TOLD_TO_SLEEP = 8,
};

static void expect(struct spill_timers *timers, uint64_t now_ms, int seen, enum spill_action action,
                   enum spill_outcome outcome, uint64_t next_ms) {
    struct spill_look look = {now_ms * MILLISECOND, seen & WORKED, seen & SUBMITTED, seen & CAUSE,
                              seen & TOLD_TO_SLEEP};
    assert_int_equal(spill_timers_decide(timers, look), action);
    if (action != SPILL_WAIT)
        spill_timers_note(timers, look.now_ns, action, outcome);
    uint64_t next_ns = spill_timers_next_ns(timers);
    assert_int_equal(next_ns < look.now_ns ? look.now_ns : next_ns,
                     next_ms == NEVER ? NEVER : next_ms * MILLISECOND);
}

static struct spill_timers asleep_at_1000(void) {
    struct spill_timers timers = spill_timers_start(SECOND);
    expect(&timers, 0, WORKED, SPILL_WAIT, 0, 1000);
    expect(&timers, 999, 0, SPILL_WAIT, 0, 1000);
    expect(&timers, 1000, 0, SPILL_EVERYTHING, SPILL_MOVED, 1000);
    expect(&timers, 1000, 0, SPILL_EVERYTHING, SPILL_SETTLED, NEVER);
    return timers;
}

TEST(only_a_submission_ends_an_idle_spill) {
    struct spill_timers timers = asleep_at_1000();
    expect(&timers, 2000, CAUSE, SPILL_WAIT, 0, NEVER);
    expect(&timers, 3000, WORKED | CAUSE, SPILL_WAIT, 0, 4000);
    expect(&timers, 3100, SUBMITTED, SPILL_BALANCE, SPILL_MOVED, 3100);
    expect(&timers, 3110, 0, SPILL_BALANCE, SPILL_SETTLED, 4100);
}

TEST(work_interrupts_an_idle_spill_between_batches) {
    struct spill_timers timers = spill_timers_start(SECOND);
    expect(&timers, 0, WORKED, SPILL_WAIT, 0, 1000);
    expect(&timers, 1000, 0, SPILL_EVERYTHING, SPILL_MOVED, 1000);
    expect(&timers, 1050, WORKED | SUBMITTED, SPILL_BALANCE, SPILL_SETTLED, 2050);
}

TEST(a_cause_during_a_rest_is_not_lost) {
    struct spill_timers timers = spill_timers_start(NEVER);
    expect(&timers, 0, WORKED | CAUSE, SPILL_BALANCE, SPILL_SETTLED, NEVER);
    expect(&timers, 5, CAUSE, SPILL_WAIT, 0, 20);
    expect(&timers, 20, 0, SPILL_BALANCE, SPILL_SETTLED, NEVER);
}

TEST(setbacks_double_the_wait_up_to_a_bound_and_a_move_ends_them) {
    struct spill_timers timers = spill_timers_start(NEVER);
    static const uint64_t WAITS_MS[] = {100, 200, 400, 800, 1600, 3200, 6400, 6400};
    uint64_t now_ms = 0;
    for (size_t i = 0; i < COUNT_OF(WAITS_MS); now_ms += WAITS_MS[i++])
        expect(&timers, now_ms, i == 0 ? CAUSE : 0, SPILL_BALANCE, SPILL_PUT_OFF,
               now_ms + WAITS_MS[i]);
    expect(&timers, now_ms, 0, SPILL_BALANCE, SPILL_MOVED, now_ms);
    expect(&timers, now_ms, 0, SPILL_BALANCE, SPILL_PUT_OFF, now_ms + 100);
}

TEST(an_idle_spill_that_is_put_off_is_tried_again) {
    struct spill_timers timers = spill_timers_start(0);
    expect(&timers, 0, WORKED, SPILL_WAIT, 0, 5);
    expect(&timers, 5, 0, SPILL_EVERYTHING, SPILL_PUT_OFF, 105);
    expect(&timers, 105, 0, SPILL_EVERYTHING, SPILL_SETTLED, NEVER);
}

TEST(work_that_is_still_running_is_looked_at_often) {
    struct spill_timers timers = spill_timers_start(NEVER);
    for (uint64_t now_ms = 0; now_ms < 1000; now_ms += 100)
        expect(&timers, now_ms, CAUSE, SPILL_BALANCE, SPILL_BLOCKED, now_ms + 100);
}

TEST(timeout_grows_for_slow_work_but_not_for_work_that_the_gate_held_up) {
    struct backoff backoff = {0};
    backoff_note_timeout(&backoff, 10 * SECOND, USUAL_TIMEOUT_NS);
    backoff_note_still_running(&backoff, 10 * SECOND + MILLISECOND);
    assert_int_equal(backoff_timeout_ns(&backoff, 11 * SECOND), USUAL_TIMEOUT_NS);
    backoff_note_still_running(&backoff, 11 * SECOND);
    assert_int_equal(backoff_timeout_ns(&backoff, 11 * SECOND), 3 * SECOND);
    assert_int_equal(backoff_timeout_ns(&backoff, 41 * SECOND), USUAL_TIMEOUT_NS);
    backoff_note_still_running(&backoff, 100 * SECOND);
    assert_int_equal(backoff_timeout_ns(&backoff, 100 * SECOND), 8 * SECOND);

    backoff_note_timeout(&backoff, 108 * SECOND, 8 * SECOND);
    backoff_note_still_running(&backoff, 109 * SECOND);
    assert_int_equal(backoff_timeout_ns(&backoff, 109 * SECOND), USUAL_TIMEOUT_NS);
}

TEST(a_new_idle_time_counts_from_the_last_work) {
    struct spill_timers timers = spill_timers_start(NEVER);
    spill_timers_adjust(&timers, 9 * SECOND);
    expect(&timers, 500, 0, SPILL_WAIT, 0, NEVER);
    expect(&timers, 1000, WORKED, SPILL_WAIT, 0, 10000);
    spill_timers_adjust(&timers, NEVER);
    expect(&timers, 11000, 0, SPILL_WAIT, 0, NEVER);
    spill_timers_adjust(&timers, SECOND);
    expect(&timers, 11000, 0, SPILL_EVERYTHING, SPILL_SETTLED, NEVER);
    spill_timers_adjust(&timers, SECOND); /* as at every look */
    expect(&timers, 12000, 0, SPILL_WAIT, 0, NEVER);
}

TEST(an_order_to_sleep_outranks_a_rest_and_earlier_work_but_not_later_work) {
    struct spill_timers timers = spill_timers_start(NEVER);
    expect(&timers, 0, CAUSE, SPILL_BALANCE, SPILL_PUT_OFF, 100);
    expect(&timers, 10, SUBMITTED | TOLD_TO_SLEEP, SPILL_EVERYTHING, SPILL_MOVED, 10);
    expect(&timers, 20, CAUSE, SPILL_EVERYTHING, SPILL_MOVED, 20);
    expect(&timers, 30, SUBMITTED, SPILL_BALANCE, SPILL_SETTLED, NEVER);
}

MAIN(cmocka_unit_test(only_a_submission_ends_an_idle_spill),
     cmocka_unit_test(work_interrupts_an_idle_spill_between_batches),
     cmocka_unit_test(a_cause_during_a_rest_is_not_lost),
     cmocka_unit_test(setbacks_double_the_wait_up_to_a_bound_and_a_move_ends_them),
     cmocka_unit_test(an_idle_spill_that_is_put_off_is_tried_again),
     cmocka_unit_test(work_that_is_still_running_is_looked_at_often),
     cmocka_unit_test(timeout_grows_for_slow_work_but_not_for_work_that_the_gate_held_up),
     cmocka_unit_test(a_new_idle_time_counts_from_the_last_work),
     cmocka_unit_test(an_order_to_sleep_outranks_a_rest_and_earlier_work_but_not_later_work))
