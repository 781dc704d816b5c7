/* What the fuzz targets share. Nothing here uses the product's text functions, since it judges
 * them. */
#pragma once

#include <regex.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define CHECK(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))
_Noreturn void fuzz_fail(const char *file, int line, const char *condition);

/* Each target defines both. The input is not terminated. */
void fuzz_start(void);
void fuzz_one(struct span input);

/* A terminated copy, which the caller frees, of the input up to the next `separator`. */
char *fuzz_take(struct span *input, char separator);

/* A folder that is removed at exit. */
const char *fuzz_scratch(void);

/* An extended regular expression, compiled at its first use. */
struct pattern {
    const char *source;
    int flags;
    bool is_compiled;
    regex_t compiled;
};

bool fuzz_matches(struct pattern *pattern, const char *text);
