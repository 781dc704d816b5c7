#pragma once

#include "cli/command.h"

/* With no words, it shows every process. */
enum status status_show(const char *state_dir, char *const *words, int word_count, bool as_json);
