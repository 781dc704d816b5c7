#include <stdio.h>
#include <string.h>

#include "base/version.h"
#include "cli/command.h"
#include "cli/complain.h"
#include "cli/help.h"
#include "cli/suggestion.h"

static enum status reject_flag(const char *word) {
    const char *name = word + strspn(word, "-");
    struct suggestion suggestion = {.typed = {name, strlen(name)}};
    suggestion_consider(&suggestion, "help");
    suggestion_consider(&suggestion, "version");
    const char *meant = text_equals(name, "v") ? "version" : suggestion.best;
    if (meant)
        return complain_of_usage(NULL, "there is no flag %s. Did you mean --%s?", word, meant);
    return complain_of_usage(NULL, "a command such as run must come before %s", word);
}

static enum status dispatch(int count, char **arguments) {
    if (count < 1) {
        help_show_all(stderr);
        return STATUS_USAGE;
    }
    if (strcmp(arguments[0], "--version") == 0) {
        puts("vramgov " VRAMGOV_VERSION);
        return STATUS_OK;
    }
    if (strcmp(arguments[0], "--help") == 0 || strcmp(arguments[0], "-h") == 0)
        arguments[0] = "help";
    if (arguments[0][0] == '-')
        return reject_flag(arguments[0]);
    const struct command *command = command_required(arguments[0]);
    return command ? command->function(count, arguments) : STATUS_USAGE;
}

int main(int count, char **arguments) {
    return complain_if_output_lost(dispatch(count - 1, arguments + 1));
}
