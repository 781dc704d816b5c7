#include "policy/heartbeat.h"

#include "tests/unit/unit.h"

static void expect_next(const struct heartbeat *heartbeat, uint64_t ms) {
    assert_int_equal(heartbeat->next_ns, ms == NEVER ? NEVER : ms * MILLISECOND);
}

static void submit(struct heartbeat *heartbeat, uint64_t now_ms, uint64_t next_ms) {
    heartbeat_note_submission(heartbeat, now_ms * MILLISECOND);
    expect_next(heartbeat, next_ms);
}

static void beat(struct heartbeat *heartbeat, enum beat outcome, uint64_t next_ms) {
    heartbeat_note_beat(heartbeat, heartbeat->next_ns, outcome);
    expect_next(heartbeat, next_ms);
}

TEST(it_beats_until_the_keep_alive_ends_and_resumes_at_a_submission) {
    struct heartbeat heartbeat = heartbeat_start(1500 * MILLISECOND, 500 * MILLISECOND);
    expect_next(&heartbeat, NEVER);
    submit(&heartbeat, 0, 500);
    beat(&heartbeat, BEAT_MADE, 1000);
    beat(&heartbeat, BEAT_MADE, 1500);
    beat(&heartbeat, BEAT_MADE, NEVER);
    submit(&heartbeat, 9000, 9500);
}

TEST(a_submission_extends_the_keep_alive_and_never_puts_a_beat_off) {
    struct heartbeat heartbeat = heartbeat_start(SECOND, 500 * MILLISECOND);
    submit(&heartbeat, 0, 500);
    submit(&heartbeat, 499, 500);
    beat(&heartbeat, BEAT_MADE, 1000);
    submit(&heartbeat, 600, 1000);
    beat(&heartbeat, BEAT_MADE, 1500);
    beat(&heartbeat, BEAT_MADE, NEVER);
}

TEST(a_blocked_beat_is_repeated_soon) {
    struct heartbeat heartbeat = heartbeat_start(NEVER, 500 * MILLISECOND);
    submit(&heartbeat, 0, 500);
    beat(&heartbeat, BEAT_BLOCKED, 510);
    beat(&heartbeat, BEAT_MADE, 1010);
}

TEST(pressure_doubles_the_wait_up_to_a_bound_until_the_next_submission) {
    struct heartbeat heartbeat = heartbeat_start(NEVER, SECOND);
    submit(&heartbeat, 0, 1000);
    beat(&heartbeat, BEAT_UNDER_PRESSURE, 3000);
    beat(&heartbeat, BEAT_MADE, 4000);
    uint64_t next_ms = 4000;
    for (uint64_t wait_ms = 4000; wait_ms <= 64000; wait_ms *= 2)
        beat(&heartbeat, BEAT_UNDER_PRESSURE, next_ms += wait_ms);
    beat(&heartbeat, BEAT_UNDER_PRESSURE, next_ms + 64000);
    submit(&heartbeat, next_ms, next_ms + 1000);
    beat(&heartbeat, BEAT_UNDER_PRESSURE, next_ms + 3000);
}

TEST(either_setting_turned_off_means_no_beat) {
    struct heartbeat heartbeat = heartbeat_start(0, SECOND);
    submit(&heartbeat, 7, NEVER);
    heartbeat = heartbeat_start(NEVER, NEVER);
    submit(&heartbeat, 7, NEVER);
}

TEST(new_settings_count_from_the_last_submission) {
    struct heartbeat heartbeat = heartbeat_start(0, SECOND);
    heartbeat_adjust(&heartbeat, 0, SECOND, SECOND);
    expect_next(&heartbeat, NEVER);
    submit(&heartbeat, 1000, 2000);
    heartbeat_adjust(&heartbeat, 1500 * MILLISECOND, SECOND, SECOND); /* as at every look */
    beat(&heartbeat, BEAT_MADE, NEVER);
    heartbeat_adjust(&heartbeat, 5 * SECOND, 4500 * MILLISECOND, 300 * MILLISECOND);
    expect_next(&heartbeat, 5300);
    beat(&heartbeat, BEAT_MADE, NEVER);
    heartbeat_adjust(&heartbeat, 6 * SECOND, NEVER, SECOND);
    expect_next(&heartbeat, 7000);
    heartbeat_adjust(&heartbeat, 6 * SECOND, 0, SECOND);
    expect_next(&heartbeat, NEVER);
}

TEST(only_a_submission_restarts_a_stopped_heartbeat) {
    struct heartbeat heartbeat = heartbeat_start(NEVER, SECOND);
    submit(&heartbeat, 0, 1000);
    heartbeat_stop(&heartbeat);
    expect_next(&heartbeat, NEVER);
    heartbeat_adjust(&heartbeat, SECOND, NEVER, 2 * SECOND);
    expect_next(&heartbeat, NEVER);
    submit(&heartbeat, 5000, 7000);
}

MAIN(cmocka_unit_test(it_beats_until_the_keep_alive_ends_and_resumes_at_a_submission),
     cmocka_unit_test(a_submission_extends_the_keep_alive_and_never_puts_a_beat_off),
     cmocka_unit_test(a_blocked_beat_is_repeated_soon),
     cmocka_unit_test(pressure_doubles_the_wait_up_to_a_bound_until_the_next_submission),
     cmocka_unit_test(either_setting_turned_off_means_no_beat),
     cmocka_unit_test(new_settings_count_from_the_last_submission),
     cmocka_unit_test(only_a_submission_restarts_a_stopped_heartbeat))
