#include "policy/plea.h"
#include "tests/unit/unit.h"

#define START_NS (1000 * SECOND)
#define SILENT WORD_REPORT
#define CARD "00112233445566778899aabbccddeeff"

struct outcome {
    struct plea plea;
    uint64_t lasted_ns;
    unsigned asks;
};

/* Each neighbour always gives the same answer, at once. */
static struct outcome played(struct plea plea, const enum word *answers) {
    struct outcome outcome = {plea};
    for (;; outcome.lasted_ns += MILLISECOND) {
        uint64_t now_ns = START_NS + outcome.lasted_ns;
        enum plea_action action = plea_decide(&outcome.plea, now_ns);
        if (action == PLEA_END)
            return outcome;
        outcome.asks += action == PLEA_ASK;
        if (action == PLEA_ASK && answers[outcome.plea.turn] != SILENT)
            plea_note_answer(&outcome.plea, now_ns, answers[outcome.plea.turn]);
    }
}

static struct outcome with_one(enum plea_kind kind, enum word answer, uint64_t hasty_until_ns) {
    return played(plea_start(kind, 1, START_NS, hasty_until_ns), &answer);
}

static void assert_lasted(struct outcome outcome, uint64_t ms) {
    assert_in_range(outcome.lasted_ns / MILLISECOND, ms, ms + 60);
}

static void assert_asks(struct plea *plea, size_t turn, enum word answer) {
    assert_int_equal(plea_decide(plea, START_NS), PLEA_ASK);
    assert_int_equal(plea->turn, turn);
    assert_int_equal(plea_decide(plea, START_NS), PLEA_WAIT);
    plea_note_answer(plea, START_NS, answer);
}

TEST(a_neighbour_is_asked_until_it_has_no_more_and_only_then_the_next) {
    struct plea plea = plea_start(PLEA_FOR_ALLOCATION, 4, START_NS, 0);
    assert_asks(&plea, 0, WORD_GAVE);
    assert_asks(&plea, 0, WORD_FAILED);
    assert_asks(&plea, 1, WORD_BUSY);
    assert_asks(&plea, 2, WORD_GAVE);
    assert_asks(&plea, 2, WORD_DONE);
    assert_int_equal(plea_decide(&plea, START_NS), PLEA_END);
    assert_true(plea.is_met && plea.has_gained);
    assert_int_equal(plea_hasty_until_ns(&plea, START_NS), 0);
}

TEST(those_with_nothing_to_give_are_asked_once) {
    struct outcome outcome = played(plea_start(PLEA_FOR_ALLOCATION, 2, START_NS, 0),
                                    (enum word[]){WORD_FAILED, WORD_FAILED});
    assert_int_equal(outcome.asks, 2);
    assert_lasted(outcome, 0);
    assert_false(outcome.plea.is_met || outcome.plea.has_gained);
    assert_int_equal(plea_hasty_until_ns(&outcome.plea, START_NS), 0);
}

TEST(a_busy_neighbour_is_asked_again_at_intervals_while_patience_lasts) {
    struct outcome outcome = with_one(PLEA_FOR_ALLOCATION, WORD_BUSY, 0);
    assert_lasted(outcome, 2000);
    assert_in_range(outcome.asks, 35, 41);
    assert_lasted(with_one(PLEA_FOR_RESTORE, WORD_BUSY, 0), 1000);
    assert_lasted(with_one(PLEA_FOR_MARK, WORD_BUSY, 0), 0);
}

TEST(a_silent_neighbour_gets_a_second_before_the_next_is_asked) {
    for (enum plea_kind kind = PLEA_FOR_ALLOCATION; kind <= PLEA_FOR_MARK; kind++) {
        struct outcome outcome =
            played(plea_start(kind, 2, START_NS, 0), (enum word[]){SILENT, WORD_DONE});
        assert_lasted(outcome, 1000);
        assert_true(outcome.plea.is_met);
    }
    assert_lasted(with_one(PLEA_FOR_ALLOCATION, SILENT, 0), 2000);
}

TEST(a_batch_that_has_begun_gets_ten_seconds_and_a_whole_plea_thirty) {
    assert_lasted(with_one(PLEA_FOR_ALLOCATION, WORD_HEARD, 0), 10000);
    assert_lasted(with_one(PLEA_FOR_ALLOCATION, WORD_GAVE, 0), 30000);
}

TEST(a_wait_in_vain_is_not_repeated_for_two_seconds) {
    struct outcome vain = with_one(PLEA_FOR_ALLOCATION, WORD_BUSY, 0);
    assert_int_equal(plea_hasty_until_ns(&vain.plea, START_NS), START_NS + 2 * SECOND);
    struct outcome hasty = with_one(PLEA_FOR_ALLOCATION, WORD_BUSY, START_NS + 1);
    assert_lasted(hasty, 0);
    assert_int_equal(plea_hasty_until_ns(&hasty.plea, START_NS), 0);
    assert_lasted(with_one(PLEA_FOR_RESTORE, SILENT, START_NS + 1), 100);
    assert_lasted(with_one(PLEA_FOR_ALLOCATION, WORD_BUSY, START_NS), 2000);
}

TEST(the_mark_neither_causes_haste_nor_heeds_it) {
    struct outcome outcome = with_one(PLEA_FOR_MARK, SILENT, NEVER);
    assert_lasted(outcome, 1000);
    assert_int_equal(plea_hasty_until_ns(&outcome.plea, START_NS), 0);
}

TEST(only_one_that_has_paused_for_about_as_long_as_the_asker_yields) {
    assert_false(plea_is_granted((struct plea_terms){0}, 199 * MILLISECOND));
    assert_true(plea_is_granted((struct plea_terms){0}, 200 * MILLISECOND));
    struct plea_terms terms = {.idle_ns = 5 * SECOND};
    assert_false(plea_is_granted(terms, 4800 * MILLISECOND));
    assert_true(plea_is_granted(terms, 4900 * MILLISECOND));
    assert_true(plea_is_granted(terms, NEVER));
}

TEST(terms_survive_the_post_and_damaged_ones_are_refused) {
    struct plea_terms terms;
    char text[MESSAGE_TEXT_CAPACITY] = "";
    assert_true(plea_parse_terms(CARD " 4096 250", &terms));
    assert_int_equal(terms.free_bytes, 4096);
    assert_int_equal(terms.idle_ns, 250 * MILLISECOND);
    plea_format_terms(terms, text, sizeof text);
    assert_string_equal(text, CARD " 4096 250");
    const char *damaged[] = {"", CARD, CARD " 4096", CARD " -1 0", CARD " 4G 0", "card 4096 250"};
    for (size_t i = 0; i < COUNT_OF(damaged); i++)
        assert_false(plea_parse_terms(damaged[i], &terms));
}

MAIN(cmocka_unit_test(a_neighbour_is_asked_until_it_has_no_more_and_only_then_the_next),
     cmocka_unit_test(those_with_nothing_to_give_are_asked_once),
     cmocka_unit_test(a_busy_neighbour_is_asked_again_at_intervals_while_patience_lasts),
     cmocka_unit_test(a_silent_neighbour_gets_a_second_before_the_next_is_asked),
     cmocka_unit_test(a_batch_that_has_begun_gets_ten_seconds_and_a_whole_plea_thirty),
     cmocka_unit_test(a_wait_in_vain_is_not_repeated_for_two_seconds),
     cmocka_unit_test(the_mark_neither_causes_haste_nor_heeds_it),
     cmocka_unit_test(only_one_that_has_paused_for_about_as_long_as_the_asker_yields),
     cmocka_unit_test(terms_survive_the_post_and_damaged_ones_are_refused))
