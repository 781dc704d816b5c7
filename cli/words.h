/* Strings and lists of any length, for a process that soon exits or execs. Nothing is ever freed,
 * and a lack of memory ends the command. */
#pragma once

#include "base/text.h"

__attribute__((format(printf, 1, 2), returns_nonnull)) char *string_format(const char *format, ...);
char *string_of(struct span span);

bool string_starts_with(const char *text, const char *prefix);
/* The last part of a path. */
const char *string_file_name(const char *path);

struct words {
    char **items; /* ends with NULL, unless there are none */
    size_t count, capacity;
};

void words_add(struct words *words, const char *word);
void words_add_all(struct words *words, char *const *more);

/* The pieces between runs of the separators. */
struct words words_split(const char *text, const char *separators);
