#include "cli/command.h"

#include <string.h>

#include "base/units.h"
#include "cli/complain.h"
#include "cli/doctor/probe.h"
#include "cli/suggestion.h"

/* In the order of --help. */
const struct command COMMANDS[] = {
    {"run", "Start a program under vramgov", run_command, &RUN_USAGE},
    {"status", "Show the memory of governed processes", status_command, &STATUS_COMMAND_USAGE},
    {"top", "The same, live, with bars and history", top_command, &TOP_USAGE},
    {"metrics", "Write their figures for Prometheus", metrics_command, &METRICS_USAGE},
    {"set", "Change the settings of a running process", set_command, &SET_USAGE},
    {"trim", "Give back cached memory now", trim_command, &TRIM_USAGE},
    {"sleep", "Spill a process's memory to the host", sleep_command, &SLEEP_USAGE},
    {"wake", "Restore spilled memory now", wake_command, &WAKE_USAGE},
    {"doctor", "Find out why something is not governed", doctor_command, &DOCTOR_USAGE},
    {"completion", "Print a shell's completion script", completion_command, &COMPLETION_USAGE},
    {"help", "Show the help for a command", help_command, &HELP_USAGE},
    {PROBE_COMMAND, NULL, probe_command},
    {"__complete", NULL, offers_command},
};
const size_t COMMAND_COUNT = COUNT_OF(COMMANDS);

const struct command *command_named(const char *name) {
    for (size_t i = 0; i < COMMAND_COUNT; i++)
        if (strcmp(COMMANDS[i].name, name) == 0)
            return &COMMANDS[i];
    return NULL;
}

const struct command *command_required(const char *name) {
    const struct command *command = command_named(name);
    if (command)
        return command;
    struct suggestion suggestion = {.typed = {name, strlen(name)}};
    for (size_t i = 0; i < COMMAND_COUNT; i++)
        if (COMMANDS[i].summary)
            suggestion_consider(&suggestion, COMMANDS[i].name);
    suggestion_consider(&suggestion, "--version");
    if (suggestion.best)
        complain_of_usage(NULL, "\"%s\" is not a command. Did you mean %s?", name, suggestion.best);
    else
        complain_of_usage(NULL, "\"%s\" is not a command. To start a program, use vramgov run",
                          name);
    return NULL;
}
