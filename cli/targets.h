/* Which processes a pid, a name or an id means. */
#pragma once

#include "cli/survey.h"

struct targets {
    const struct process **processes; /* each once, in the survey's order; the caller frees it */
    size_t count;
};

/* With no words, it takes every process. False, with the candidates listed on stderr and nothing
 * to free, if a word means none or is ambiguous. */
bool targets_find(const struct survey *survey, char *const *words, int word_count,
                  struct targets *targets);
