/* The subcommands. Each gets the arguments from its own name on, and returns the exit status. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum status {
    STATUS_OK = 0,
    STATUS_FAILED = 1,
    STATUS_USAGE = 2,
    STATUS_CANNOT_RUN = 126,
    STATUS_NOT_FOUND = 127,
};

struct flag {
    const char *name;        /* without its dashes */
    const char *placeholder; /* stands for the value; NULL if it takes none */
    const char *meaning;
};

enum {
    MAX_FLAGS = 8,
};

/* What follows the flags. This also decides what the shell completes. */
enum operands {
    OPERANDS_NONE,
    OPERANDS_PROCESSES,            /* pids or names */
    OPERANDS_PROCESSES_OR_CHANGES, /* the same, and NAME=VALUE */
    OPERANDS_COMMAND,
    OPERANDS_SHELL,
    /* For these two, the first operand ends the flags: the rest are the program's. */
    OPERANDS_PROGRAM,
    OPERANDS_PROCESS_OR_PROGRAM,
};

/* Drives parsing, --help and completion. */
struct usage {
    const char *synopsis;    /* follows "vramgov NAME" */
    const char *description; /* --help wraps it; a line that starts with a space stays as it is */
    enum operands operands;
    struct flag flags[MAX_FLAGS];
    bool takes_settings; /* it also has a flag for each row of SETTINGS */
};

struct command {
    const char *name;
    const char *summary; /* NULL hides it, and then it has no usage */
    enum status (*function)(int count, char **arguments);
    const struct usage *usage;
};

extern const struct command COMMANDS[];
extern const size_t COMMAND_COUNT;

/* NULL if there is none. */
const struct command *command_named(const char *name);
/* Complains if there is none, and suggests one. */
const struct command *command_required(const char *name);

enum status run_command(int count, char **arguments);
enum status doctor_command(int count, char **arguments);
enum status completion_command(int count, char **arguments);
enum status help_command(int count, char **arguments);
extern const struct usage RUN_USAGE, DOCTOR_USAGE, COMPLETION_USAGE, HELP_USAGE;

/* Hidden, for the command's own use. */
enum status probe_command(int count, char **arguments);
enum status offers_command(int count, char **arguments);

enum status status_command(int count, char **arguments);
enum status top_command(int count, char **arguments);
enum status metrics_command(int count, char **arguments);
enum status set_command(int count, char **arguments);
enum status trim_command(int count, char **arguments);
enum status sleep_command(int count, char **arguments);
enum status wake_command(int count, char **arguments);
extern const struct usage STATUS_COMMAND_USAGE, TOP_USAGE, METRICS_USAGE, SET_USAGE, TRIM_USAGE,
    SLEEP_USAGE, WAKE_USAGE;
