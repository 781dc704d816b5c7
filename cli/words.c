#include "cli/words.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/array.h"
#include "cli/complain.h"

static void *required(void *memory) {
    if (!memory)
        exit(complain("out of memory"));
    return memory;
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

void words_add(struct words *words, const char *word) {
    words->items =
        required(array_with_room(words->items, sizeof word, words->count + 1, &words->capacity));
    words->items[words->count++] = (char *)word;
    words->items[words->count] = NULL;
}

void words_add_all(struct words *words, char *const *more) {
    for (; more && *more; more++)
        words_add(words, *more);
}

struct words words_split(const char *text, const char *separators) {
    struct words words = {0};
    for (text += strspn(text, separators); *text != '\0'; text += strspn(text, separators)) {
        size_t length = strcspn(text, separators);
        words_add(&words, string_of((struct span){text, length}));
        text += length;
    }
    return words;
}
