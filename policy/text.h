/* ASCII text helpers. The C library's own follow the host program's locale. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

bool text_is_digit(char c);
bool text_is_letter(char c);
bool text_is_space(char c);
const char *text_skip_spaces(const char *text);

struct span {
    const char *start;
    size_t length;
};

struct span text_without_spaces(struct span span);

/* The next item of a comma-separated list. `*rest` becomes NULL after the last. */
struct span text_next_item(const char **rest);

/* Digits alone, for a number below `count`. */
bool text_parse_index(struct span span, int count, int *index);

/* These ignore case. `span` need not be terminated. */
bool text_equals(const char *text, const char *word);
bool text_span_equals(const char *span, size_t length, const char *word);

/* Edits that turn `span` into `word`, or SIZE_MAX if `word` is too long to be a name. */
size_t text_distance(const char *span, size_t length, const char *word);

/* Appends to a terminated buffer and cuts off what does not fit. */
__attribute__((format(printf, 3, 4))) void text_append(char *buffer, size_t capacity,
                                                       const char *format, ...);
