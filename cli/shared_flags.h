/* The flags that the subcommands which look in the state folder have in common. */
#pragma once

#include <stdint.h>

#define STATE_DIR_FLAG                                                                             \
    { "state-dir", "DIR", "The state folder, instead of VRAMGOV_STATE_DIR" }

#define TARGETS_HELP "A TARGET is a pid, a name, which means every process that has it, or an id."

/* These exit with a usage error if the text is no such duration. NULL gives the fallback. */
uint64_t shared_flags_interval(const char *command, const char *text, uint64_t fallback_ns);
uint64_t shared_flags_timeout(const char *command, const char *text, uint64_t fallback_ns);
