/* Allocation, strings and lists of strings. Running out of memory ends the command. Strings and
 * lists are never freed, so the commands that loop (top and metrics) must not make them. */
#pragma once

#include <string.h>

#include "base/text.h"

void *xcalloc(size_t count, size_t item_size);

static inline struct span span_of(const char *text) {
    return (struct span){text, strlen(text)};
}

__attribute__((format(printf, 1, 2), returns_nonnull)) char *string_format(const char *format, ...);
char *string_of(struct span span);

bool string_starts_with(const char *text, const char *prefix);
/* The last component of a path. */
const char *string_file_name(const char *path);

struct strings {
    char **items; /* ends with NULL, or is NULL for an empty list */
    size_t count, capacity;
};

void strings_add(struct strings *list, const char *text);
void strings_add_all(struct strings *list, char *const *more);

/* The pieces between runs of the separators. */
struct strings strings_split(const char *text, const char *separators);

/* What follows `prefix` in the first item that starts with it, or NULL. `items` may be NULL. */
const char *strings_find(char *const *items, const char *prefix);
