#include "policy/host_idle.h"

#include "base/units.h"
#include "tests/unit/unit.h"

#define IDLE_TRIM_NS (5 * SECOND)

/* When the heap is trimmed, or NEVER, if the program allocates at multiples of `period_ns` until
 * `quiet_ns`. */
static uint64_t time_of_trim(struct quiet_watch *quiet_watch, uint64_t period_ns,
                             uint64_t quiet_ns) {
    quiet_watch_want_trim(quiet_watch);
    for (uint64_t now_ns = SECOND, watched_ns = now_ns; now_ns < 1000 * SECOND;) {
        bool was_busy = watched_ns < quiet_ns && now_ns / period_ns != watched_ns / period_ns;
        struct quiet_watch_decision decision =
            quiet_watch_decide(quiet_watch, now_ns, IDLE_TRIM_NS, was_busy);
        if (decision.action == QUIET_WATCH_TRIM)
            return now_ns;
        watched_ns = decision.action == QUIET_WATCH_WATCH ? now_ns : watched_ns;
        now_ns = decision.next_look_ns;
    }
    return NEVER;
}

TEST(a_quiet_program_is_trimmed_after_one_watch_and_then_left_alone) {
    struct quiet_watch quiet_watch = {0};
    assert_int_equal(time_of_trim(&quiet_watch, MILLISECOND, 0), 1200 * MILLISECOND);
    assert_int_equal(quiet_watch_decide(&quiet_watch, 2 * SECOND, IDLE_TRIM_NS, false).next_look_ns,
                     NEVER);
}

TEST(a_timer_of_ten_ticks_a_second_does_not_put_the_trim_off) {
    assert_int_equal(time_of_trim(&(struct quiet_watch){0}, 100 * MILLISECOND, NEVER),
                     1200 * MILLISECOND);
}

TEST(a_busy_program_is_trimmed_only_once_it_is_quiet) {
    assert_int_equal(time_of_trim(&(struct quiet_watch){0}, 50 * MILLISECOND, NEVER), NEVER);
    assert_in_range(time_of_trim(&(struct quiet_watch){0}, MILLISECOND, 60 * SECOND), 60 * SECOND,
                    66 * SECOND);
}

TEST(a_slow_trim_is_not_soon_repeated_unless_the_program_is_silent) {
    struct quiet_watch quiet_watch = {0};
    quiet_watch_note_trim(&quiet_watch, 0, 200 * MILLISECOND);
    assert_in_range(time_of_trim(&quiet_watch, 100 * MILLISECOND, NEVER), 200 * SECOND,
                    206 * SECOND);
    assert_int_equal(time_of_trim(&quiet_watch, MILLISECOND, 0), 1200 * MILLISECOND);
}

TEST(an_early_look_does_not_end_a_slice) {
    struct quiet_watch quiet_watch = {0};
    quiet_watch_want_trim(&quiet_watch);
    uint64_t look_ns = quiet_watch_decide(&quiet_watch, 0, IDLE_TRIM_NS, false).next_look_ns;
    for (uint64_t now_ns = 1; now_ns < 100; now_ns++) {
        struct quiet_watch_decision decision =
            quiet_watch_decide(&quiet_watch, now_ns, IDLE_TRIM_NS, false);
        assert_true(decision.action == QUIET_WATCH_WAIT && decision.next_look_ns == look_ns);
    }
}

MAIN(cmocka_unit_test(a_quiet_program_is_trimmed_after_one_watch_and_then_left_alone),
     cmocka_unit_test(a_timer_of_ten_ticks_a_second_does_not_put_the_trim_off),
     cmocka_unit_test(a_busy_program_is_trimmed_only_once_it_is_quiet),
     cmocka_unit_test(a_slow_trim_is_not_soon_repeated_unless_the_program_is_silent),
     cmocka_unit_test(an_early_look_does_not_end_a_slice))
