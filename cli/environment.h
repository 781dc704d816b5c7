/* The settings that a program would be started with. */
#pragma once

#include "cli/options.h"

/* Puts the settings' flags into this process's environment, and makes paths absolute. Then it
 * complains of whatever is wrong or doubtful there, under the flag's name if it came from a flag.
 * False if anything was wrong. */
bool environment_prepare(const struct options *options, struct settings *settings,
                         settings_complaint_fn *report);

/* Reads a list of NAME=VALUE without complaint. */
void environment_read(char *const *variables, struct settings *settings);

/* NULL if it is not in the list. */
const char *environment_value(char *const *variables, const char *name);

/* Ends the command if there is no memory. */
void environment_set(const char *name, const char *value);

/* A value of VRAMGOV_LOG_FILE that means the same in any directory. */
const char *environment_absolute_log_file(const char *value);
