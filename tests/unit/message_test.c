#include "state/message.h"

#include "tests/unit/unit.h"

#define SENDER "0123456789abcdef"

static struct message parsed(struct span line) {
    struct message message;
    assert_true(message_parse(line, &message));
    return message;
}

static struct span without_end(const char *line) {
    assert_ptr_equal(strchr(line, '\n'), line + strlen(line) - 1);
    return (struct span){line, strlen(line) - 1};
}

TEST(the_line_is_as_documented) {
    char line[MESSAGE_LINE_CAPACITY];
    assert_true(
        message_format(&(struct message){{SENDER}, 7, MESSAGE_SET, "VRAMGOV_NAME=a b\n"}, line));
    assert_string_equal(line, "1 " SENDER " 7 set VRAMGOV_NAME=a b\\x0a\n");
}

TEST(every_word_comes_back_with_its_text) {
    for (enum message_type word = 0; word < MESSAGE_UNKNOWN; word++) {
        struct message sent = {{SENDER}, UINT64_MAX, word, " two  words\\\n\xff"};
        char line[MESSAGE_LINE_CAPACITY];
        assert_true(message_format(&sent, line));
        struct message got = parsed(without_end(line));
        assert_true(id_equals(got.from, sent.from));
        assert_int_equal(got.serial, sent.serial);
        assert_int_equal(got.word, word);
        assert_string_equal(got.text, sent.text);
    }
}

TEST(a_text_that_is_too_long_is_cut_and_still_parses) {
    struct message sent = {{SENDER}, UINT64_MAX, MESSAGE_PROGRESS};
    char line[MESSAGE_LINE_CAPACITY];
    memset(sent.text, 'x', sizeof sent.text - 1);
    assert_true(message_format(&sent, line));
    memset(sent.text, '\n', sizeof sent.text - 1);
    assert_false(message_format(&sent, line));
    struct message got = parsed(without_end(line));
    assert_in_range(strlen(got.text), 100, sizeof line / 4);
    assert_memory_equal(got.text, sent.text, strlen(got.text));
}

TEST(another_word_or_version_is_a_request_that_can_be_refused) {
    static const char *const LINES[] = {"1 " SENDER " 7 dance", "2 " SENDER " 7 trim"};
    for (size_t i = 0; i < COUNT_OF(LINES); i++) {
        struct message message = parsed(span_of(LINES[i]));
        assert_int_equal(message.word, MESSAGE_UNKNOWN);
        assert_int_equal(message.serial, 7);
        assert_false(message_is_answer(&message));
    }
}

TEST(a_request_with_a_bad_escape_can_be_refused) {
    static const char *const LINES[] = {"1 " SENDER " 7 set \\x00", "1 " SENDER " 7 wake \\e"};
    for (size_t i = 0; i < COUNT_OF(LINES); i++) {
        struct message message = parsed(span_of(LINES[i]));
        assert_int_equal(message.word, MESSAGE_UNREADABLE);
        assert_int_equal(message.serial, 7);
        assert_false(message_is_answer(&message));
    }
}

/* Escapes make a line long though its text is short. */
TEST(a_request_is_unreadable_if_its_line_or_its_text_is_too_long) {
    char line[2 * MESSAGE_LINE_CAPACITY] = "1 " SENDER " 7 set ";
    size_t heading = strlen(line);
    memset(line + heading, 'x', sizeof line - heading);
    assert_int_equal(parsed((struct span){line, heading + 447}).word, MESSAGE_SET);
    assert_int_equal(parsed((struct span){line, heading + 448}).word, MESSAGE_UNREADABLE);
    for (size_t i = 0; i < 100; i++)
        memcpy(line + heading + 4 * i, (char[]){'\\', 'x', '0', 'a'}, 4);
    assert_int_equal(parsed((struct span){line, 511}).word, MESSAGE_SET);
    assert_int_equal(parsed((struct span){line, 512}).word, MESSAGE_UNREADABLE);
}

/* An id becomes a file's name. */
TEST(noise_is_no_message) {
    static const char *const LINES[] = {"",
                                        "trim",
                                        "1 " SENDER,
                                        "1 " SENDER "0 7 trim",
                                        "1 0123 7 trim",
                                        "1 ../../../../../a 7 trim",
                                        "1 0123456789ABCDEF 7 trim",
                                        "1 " SENDER " -7 trim",
                                        "1 " SENDER " 7 done \\x00"};
    struct message message;
    for (size_t i = 0; i < COUNT_OF(LINES); i++)
        assert_false(message_parse(span_of(LINES[i]), &message));
}

MAIN(cmocka_unit_test(the_line_is_as_documented),
     cmocka_unit_test(every_word_comes_back_with_its_text),
     cmocka_unit_test(a_text_that_is_too_long_is_cut_and_still_parses),
     cmocka_unit_test(another_word_or_version_is_a_request_that_can_be_refused),
     cmocka_unit_test(a_request_with_a_bad_escape_can_be_refused),
     cmocka_unit_test(a_request_is_unreadable_if_its_line_or_its_text_is_too_long),
     cmocka_unit_test(noise_is_no_message))
