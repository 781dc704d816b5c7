#include "policy/text.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum {
    LONGEST_NAME = 63
};

static int lower(char c) {
    return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
}

static size_t least(size_t a, size_t b) {
    return a < b ? a : b;
}

bool text_is_digit(char c) {
    return c >= '0' && c <= '9';
}

bool text_is_letter(char c) {
    return lower(c) >= 'a' && lower(c) <= 'z';
}

bool text_is_space(char c) {
    return c == ' ' || c == '\t' || c == '\r' || c == '\n';
}

const char *text_skip_spaces(const char *text) {
    while (text_is_space(*text))
        text++;
    return text;
}

bool text_span_equals(const char *span, size_t length, const char *word) {
    for (size_t i = 0; i < length; i++)
        if (word[i] == '\0' || lower(span[i]) != lower(word[i]))
            return false;
    return word[length] == '\0';
}

bool text_equals(const char *text, const char *word) {
    return text_span_equals(text, strlen(text), word);
}

size_t text_distance(const char *span, size_t length, const char *word) {
    size_t row[LONGEST_NAME + 1];
    size_t width = strlen(word);
    if (width > LONGEST_NAME)
        return SIZE_MAX;
    for (size_t j = 0; j <= width; j++)
        row[j] = j;
    for (size_t i = 0; i < length; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= width; j++) {
            size_t replaced = diagonal + (lower(span[i]) != lower(word[j - 1]));
            diagonal = row[j];
            row[j] = least(replaced, least(row[j], row[j - 1]) + 1);
        }
    }
    return row[width];
}

void text_append(char *buffer, size_t capacity, const char *format, ...) {
    size_t used = strlen(buffer);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(buffer + used, capacity - used, format, arguments);
    va_end(arguments);
}

struct span text_without_spaces(struct span span) {
    while (span.length > 0 && text_is_space(span.start[0]))
        span = (struct span){span.start + 1, span.length - 1};
    while (span.length > 0 && text_is_space(span.start[span.length - 1]))
        span.length--;
    return span;
}

struct span text_next_item(const char **rest) {
    struct span item = {*rest, strcspn(*rest, ",")};
    *rest = item.start[item.length] == ',' ? item.start + item.length + 1 : NULL;
    return text_without_spaces(item);
}

bool text_parse_index(struct span span, int count, int *index) {
    int value = 0;
    for (size_t i = 0; i < span.length; i++) {
        if (!text_is_digit(span.start[i]))
            return false;
        value = 10 * value + span.start[i] - '0';
        if (value >= count)
            return false;
    }
    if (span.length > 0)
        *index = value;
    return span.length > 0;
}
