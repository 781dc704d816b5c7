#include "cli/suggestion.h"

#include <string.h>

enum {
    MAX_SLIPS = 3,
    SHORTEST_ABBREVIATION = 3,
};

/* An abbreviation is never accepted, since a later flag could make it ambiguous. */
static bool abbreviates(struct span typed, const char *word) {
    return typed.length >= SHORTEST_ABBREVIATION && strncmp(typed.start, word, typed.length) == 0;
}

void suggestion_consider(struct suggestion *suggestion, const char *word) {
    struct span typed = suggestion->typed;
    size_t slips = abbreviates(typed, word) ? 1 : text_distance(typed.start, typed.length, word);
    bool is_close = slips <= MAX_SLIPS && 2 * slips <= strlen(word) + 1 && slips < typed.length;
    if (is_close && (!suggestion->best || slips < suggestion->slips)) {
        suggestion->best = word;
        suggestion->slips = slips;
    }
}
