#pragma once

#include "cli/targets.h"
#include "cli/view/figures.h"

/* The names are a promise to scripts, and docs/command.md lists each. */
void status_json_print(const struct survey *survey, struct cards cards, struct targets targets);
