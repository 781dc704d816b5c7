/* Finds the word that was probably meant. */
#pragma once

#include "base/text.h"

struct suggestion {
    struct span typed;
    const char *best; /* NULL while no word is close */
    size_t slips;
};

void suggestion_consider(struct suggestion *suggestion, const char *word);
