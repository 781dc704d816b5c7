/* Reads scripts. */
#pragma once

#include "cli/words.h"

/* The words that go before a script's path when it is run. None if it is not a script. */
struct words script_interpreter(const char *path);

/* The first line of a shell script that sets the preload list without keeping it, or 0. */
size_t script_line_that_drops_preload(const char *path);
