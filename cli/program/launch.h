/* Follows a command line through PATH, scripts and env to the binary that would run. */
#pragma once

#include "cli/command.h"
#include "cli/words.h"

struct launch {
    const char *file;   /* that the first word names, or NULL */
    const char *binary; /* or NULL, and then there is a problem */
    const char *problem;
    enum status status; /* that a shell gives for the problem */

    /* What it takes to start the binary directly. */
    struct words arguments;
    struct words assignments; /* NAME=VALUE, as env would make them */

    const char *script;     /* the last one on the way, or NULL */
    bool env_drops_preload; /* an env on the way does */
};

/* `words` has at least one, and ends with NULL. */
struct launch launch_resolve(char *const *words);
