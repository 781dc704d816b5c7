#include "cli/help.h"

#include <string.h>

#include "cli/complain.h"
#include "cli/options.h"
#include "cli/wrap.h"
#include "config/types.h"

enum {
    MEANING_COLUMN = 26,
};

void help_show_all(FILE *stream) {
    fputs("Usage: vramgov COMMAND [ARGUMENT]...\n\n"
          "Governs the GPU and host memory of unmodified inference servers.\n\nCommands:\n",
          stream);
    for (size_t i = 0; i < COMMAND_COUNT; i++)
        if (COMMANDS[i].summary)
            fprintf(stream, "  %-12s%s\n", COMMANDS[i].name, COMMANDS[i].summary);
    fputs("\nFlags:\n  -h, --help  Show this help\n  --version   Show the version\n\n"
          "To start a server:   vramgov run --cache-limit 2G -- python server.py\n"
          "To learn more:       vramgov COMMAND --help, or man vramgov\n",
          stream);
}

static void show_description(const char *text) {
    for (struct span rest = {text, strlen(text)}; rest.length > 0;) {
        struct span line = text_cut(&rest, '\n');
        if (line.start[0] == ' ')
            printf("%.*s\n", (int)line.length, line.start);
        else
            wrap_print(line.start, 0);
    }
}

static void show_flag(const struct known_flag *known) {
    const struct flag *flag = &known->flag;
    bool is_switch = known->setting && known->setting->type == &SETTING_SWITCH;
    int width = printf("  %s--%s", strcmp(flag->name, "help") == 0 ? "-h, " : "", flag->name);
    if (flag->placeholder)
        width += printf(is_switch ? "[=%s]" : " %s", flag->placeholder);
    if (width + 2 > MEANING_COLUMN)
        printf("\n%*s", MEANING_COLUMN, "");
    else
        printf("%*s", MEANING_COLUMN - width, "");
    char meaning[512] = "";
    text_append(meaning, sizeof meaning, "%s", flag->meaning);
    if (known->setting && known->setting->fallback[0] != '\0')
        text_append(meaning, sizeof meaning, " [%s]", known->setting->fallback);
    wrap_print(meaning, MEANING_COLUMN);
}

void help_show(const struct command *command) {
    const struct usage *usage = command->usage;
    int width = printf("Usage: vramgov %s%s", command->name, usage->synopsis[0] ? " " : "");
    wrap_print(usage->synopsis, width);
    putchar('\n');
    show_description(usage->description);
    printf("\nFlags%s:\n", usage->takes_settings ? ", with their defaults" : "");
    struct known_flag known;
    for (size_t i = 0; options_flag_at(usage, i, &known); i++)
        show_flag(&known);
}

const struct usage HELP_USAGE = {
    .synopsis = "[COMMAND]",
    .description = "Shows the help for COMMAND, or lists the commands.",
    .operands = OPERANDS_COMMAND,
};

enum status help_command(int count, char **arguments) {
    struct options options = options_parse(count, arguments);
    if (options.operand_count == 0) {
        help_show_all(stdout);
        return STATUS_OK;
    }
    const struct command *command = command_required(options.operands[0]);
    if (!command)
        return STATUS_USAGE;
    if (!command->usage)
        return complain_of_usage(NULL, "%s is for vramgov's own use", command->name);
    help_show(command);
    return STATUS_OK;
}
