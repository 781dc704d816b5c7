#include "cli/strings.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "cli/print.h"

static void *required(void *memory) {
    if (!memory)
        exit(print_error("out of memory"));
    return memory;
}

void *xcalloc(size_t count, size_t item_size) {
    return required(calloc(count ? count : 1, item_size));
}

char *string_format(const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return required(length < 0 ? NULL : text);
}

char *string_of(struct span span) {
    return required(strndup(span.start, span.length));
}

bool string_starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

const char *string_file_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

void strings_add(struct strings *list, const char *text) {
    list->items =
        required(array_with_room(list->items, sizeof text, list->count + 1, &list->capacity));
    list->items[list->count++] = (char *)text;
    list->items[list->count] = NULL;
}

void strings_add_all(struct strings *list, char *const *more) {
    for (; more && *more; more++)
        strings_add(list, *more);
}

struct strings strings_split(const char *text, const char *separators) {
    struct strings list = {0};
    for (text += strspn(text, separators); *text != '\0'; text += strspn(text, separators)) {
        size_t length = strcspn(text, separators);
        strings_add(&list, string_of((struct span){text, length}));
        text += length;
    }
    return list;
}

const char *strings_find(char *const *items, const char *prefix) {
    for (; items && *items; items++)
        if (string_starts_with(*items, prefix))
            return *items + strlen(prefix);
    return NULL;
}
