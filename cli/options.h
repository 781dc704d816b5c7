/* A subcommand's flags and operands, by the `struct usage` in its row of COMMANDS. */
#pragma once

#include "cli/command.h"
#include "config/settings.h"

/* A value is NULL if its flag was not given, and "" for a flag that takes none. The last wins. */
struct options {
    const char *flags[MAX_FLAGS];       /* in the order of the usage's */
    const char *settings[MAX_SETTINGS]; /* in the order of SETTINGS; not yet checked */
    char **operands;                    /* ends with NULL */
    int operand_count;
    bool has_separator; /* there was a "--" */
};

/* Takes a subcommand's own arguments, and reorders them. Exits after --help or a usage error. */
struct options options_parse(int count, char **arguments);

/* The value of the flag for that variable, or NULL. */
const char *options_setting(const struct options *options, const char *variable);

/* One of a subcommand's flags, whether its own, a setting's or --help. */
struct known_flag {
    struct flag flag;
    const struct setting *setting; /* or NULL */
    size_t index;                  /* into struct options' `settings` if so, or else `flags` */
};

/* False once `position` is past the last. */
bool options_flag_at(const struct usage *usage, size_t position, struct known_flag *known);
bool options_flag_named(const struct usage *usage, struct span name, struct known_flag *known);

/* "cache-limit" for VRAMGOV_CACHE_LIMIT. */
const char *options_setting_flag(const struct setting *setting);

/* Whether it takes the word after it. A switch, which means "on" by itself, takes only a word
 * such as "off". `next` may be NULL. */
bool options_flag_takes(const struct known_flag *known, const char *next);
