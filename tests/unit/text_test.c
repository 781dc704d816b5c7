#include "base/text.h"

#include "tests/unit/unit.h"

static void assert_escaped(const char *text, enum escapes escapes, size_t capacity,
                           const char *expected) {
    char buffer[64] = "";
    text_append_escaped(buffer, capacity, text, escapes);
    assert_string_equal(buffer, expected);
}

TEST(each_kind_of_output_has_its_escapes) {
    static const char TEXT[] = "\"é\\\n\x1b\x7f";
    assert_escaped(TEXT, ESCAPES_TERMINAL, 64, "\"é\\\\x0a\\x1b\\x7f");
    const char REVERSING[] = {'a', '\xe2', '\x80', '\xae', '\0'};
    assert_escaped(REVERSING, ESCAPES_TERMINAL, 64, "a\\xe2\\x80\\xae");
    assert_escaped(REVERSING, ESCAPES_JSON, 64, REVERSING);
    assert_escaped(TEXT, ESCAPES_STORED, 64, "\"é\\x5c\\x0a\\x1b\\x7f");
    assert_escaped(TEXT, ESCAPES_JSON, 64, "\\\"é\\\\\\u000a\\u001b\\u007f");
}

TEST(only_printable_utf8_passes) {
    static const char *const GOOD[] = {"a", "\xc2\xa0", "語", "\xf4\x8f\xbf\xbf"};
    /* A terminal's CSI, a lone tail, a cut one, two overlong ones, a surrogate, and past the end.
     */
    static const char *const BAD[] = {"\xc2\x9b",     "\x80\x80",     "\xe8\xaa",        "\xc0\xaf",
                                      "\xe0\x9f\xbf", "\xed\xa0\x80", "\xf4\x90\x80\x80"};
    for (size_t i = 0; i < COUNT_OF(GOOD); i++)
        assert_int_equal(text_printable_length(GOOD[i]), strlen(GOOD[i]));
    for (size_t i = 0; i < COUNT_OF(BAD); i++)
        assert_int_equal(text_printable_length(BAD[i]), 0);
}

TEST(a_cut_falls_between_characters) {
    assert_escaped("a語b", ESCAPES_STORED, 4, "a");
    assert_escaped("a語b", ESCAPES_STORED, 5, "a語");
    assert_escaped("a\nb", ESCAPES_STORED, 5, "a");
}

TEST(any_bytes_come_back_from_storage) {
    uint64_t seed = 1;
    for (int round = 0; round < 10000; round++) {
        char text[9] = "", stored[4 * sizeof text] = "", back[sizeof text];
        for (size_t i = 0; i < sizeof text - 1; i++)
            text[i] = (char)(1 + random_below(&seed, 255));
        text_append_escaped(stored, sizeof stored, text, ESCAPES_STORED);
        assert_null(strchr(stored, '\n'));
        assert_true(text_unescape(span_of(stored), back, sizeof back));
        assert_string_equal(back, text);
    }
}

TEST(a_bad_escape_a_zero_byte_and_an_excess_are_refused) {
    static const char *const BAD[] = {"\\", "\\x4", "\\n00", "\\x4g", "\\x00", "four"};
    char buffer[4];
    for (size_t i = 0; i < COUNT_OF(BAD); i++)
        assert_false(text_unescape(span_of(BAD[i]), buffer, sizeof buffer));
    assert_false(text_unescape((struct span){"a\0b", 3}, buffer, sizeof buffer));
    assert_false(text_unescape((struct span){"\\x41", 3}, buffer, sizeof buffer));
}

TEST(a_number_is_digits_that_fit) {
    static const char *const BAD[] = {
        "", "-1", "+1", " 1", "1 ", "1.0", "0x1", "18446744073709551616", "99999999999999999999"};
    uint64_t number = 0;
    assert_true(text_parse_number(span_of("018446744073709551615"), &number));
    for (size_t i = 0; i < COUNT_OF(BAD); i++)
        assert_false(text_parse_number(span_of(BAD[i]), &number));
    assert_int_equal(number, UINT64_MAX);
}

MAIN(cmocka_unit_test(each_kind_of_output_has_its_escapes),
     cmocka_unit_test(only_printable_utf8_passes), cmocka_unit_test(a_cut_falls_between_characters),
     cmocka_unit_test(any_bytes_come_back_from_storage),
     cmocka_unit_test(a_bad_escape_a_zero_byte_and_an_excess_are_refused),
     cmocka_unit_test(a_number_is_digits_that_fit))
