#pragma once

#include <stdio.h>

#include "cli/command.h"

/* The list of subcommands. */
void help_show_all(FILE *stream);
void help_show(const struct command *command);
