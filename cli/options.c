/* Not getopt_long, which accepts abbreviations and cannot take a switch's optional word. */
#include "cli/options.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "cli/complain.h"
#include "cli/help.h"
#include "cli/suggestion.h"
#include "config/types.h"

static const struct flag HELP_FLAG = {"help", NULL, "Show this help"};

const char *options_setting_flag(const struct setting *setting) {
    static char names[MAX_SETTINGS][32];
    char *name = names[setting - SETTINGS];
    const char *word = strchr(setting->variable, '_') + 1;
    for (size_t i = 0; word[i] != '\0' && i + 1 < sizeof names[0]; i++)
        name[i] = (char)(word[i] == '_' ? '-' : tolower(word[i]));
    return name;
}

const char *options_setting(const struct options *options, const char *variable) {
    return options->settings[settings_named((struct span){variable, strlen(variable)}) - SETTINGS];
}

bool options_flag_at(const struct usage *usage, size_t position, struct known_flag *known) {
    size_t setting_count = usage->takes_settings ? SETTINGS_COUNT : 0, own_count = 0;
    while (own_count < MAX_FLAGS && usage->flags[own_count].name)
        own_count++;
    if (position < setting_count) {
        const struct setting *row = &SETTINGS[position];
        struct flag flag = {options_setting_flag(row), row->type->placeholder, row->meaning};
        *known = (struct known_flag){flag, row, position};
        return true;
    }
    size_t index = position - setting_count;
    *known = (struct known_flag){index < own_count ? usage->flags[index] : HELP_FLAG, NULL, index};
    return index <= own_count;
}

bool options_flag_named(const struct usage *usage, struct span name, struct known_flag *known) {
    for (size_t i = 0; options_flag_at(usage, i, known); i++)
        if (strlen(known->flag.name) == name.length &&
            memcmp(known->flag.name, name.start, name.length) == 0)
            return true;
    return false;
}

static bool is_switch(const struct known_flag *known) {
    return known->setting && known->setting->type == &SETTING_SWITCH;
}

bool options_flag_takes(const struct known_flag *known, const char *next) {
    bool on;
    if (!known->flag.placeholder || !next || strncmp(next, "--", 2) == 0)
        return false;
    return !is_switch(known) || units_parse_switch(next, &on);
}

_Noreturn static void reject_flag(const struct command *command, const char *word) {
    const char *name = word + strspn(word, "-");
    struct suggestion suggestion = {.typed = {name, strcspn(name, "=")}};
    struct known_flag known;
    for (size_t i = 0; options_flag_at(command->usage, i, &known); i++)
        suggestion_consider(&suggestion, known.flag.name);
    char hint[64] = "";
    if (suggestion.best)
        text_append(hint, sizeof hint, ". Did you mean --%s?", suggestion.best);
    exit(complain_of_usage(command->name, "%s has no flag %.*s%s", command->name,
                           (int)strcspn(word, "="), word, hint));
}

/* Returns how many words it used. */
static int take_flag(const struct command *command, char **words, struct options *options) {
    const char *word = strcmp(words[0], "-h") == 0 ? "--help" : words[0];
    struct known_flag known;
    if (word[1] != '-' ||
        !options_flag_named(command->usage, (struct span){word + 2, strcspn(word + 2, "=")},
                            &known))
        reject_flag(command, word);
    if (known.flag.name == HELP_FLAG.name) {
        help_show(command);
        exit(complain_if_output_lost(STATUS_OK));
    }
    const char *equals = strchr(word, '=');
    bool takes_next = !equals && options_flag_takes(&known, words[1]);
    /* In "run --strict true", the last word must be the program. */
    if (takes_next && is_switch(&known) && !words[2] &&
        command->usage->operands == OPERANDS_PROGRAM)
        takes_next = false;
    if (equals && !known.flag.placeholder)
        exit(complain_of_usage(command->name, "--%s takes no value", known.flag.name));
    const char *alone = is_switch(&known) ? "on" : "";
    const char *value = equals ? equals + 1 : takes_next ? words[1] : alone;
    /* An empty one is probably a variable that was never set. */
    if (known.flag.placeholder && *text_skip_spaces(value) == '\0')
        exit(complain_of_usage(command->name, "--%s needs a value: --%s %s", known.flag.name,
                               known.flag.name, known.flag.placeholder));
    const char **values = known.setting ? options->settings : options->flags;
    values[known.index] = value;
    return 1 + takes_next;
}

struct options options_parse(int count, char **arguments) {
    const struct command *command = command_named(arguments[0]);
    enum operands kind = command->usage->operands;
    struct options options = {.operands = arguments + 1};
    bool takes_flags = true;
    for (int i = 1; i < count;) {
        if (takes_flags && strcmp(arguments[i], "--") == 0) {
            options.has_separator = true;
            takes_flags = false;
            i++;
        } else if (takes_flags && arguments[i][0] == '-' && arguments[i][1] != '\0') {
            i += take_flag(command, arguments + i, &options);
        } else {
            options.operands[options.operand_count++] = arguments[i++];
            takes_flags &= kind != OPERANDS_PROGRAM && kind != OPERANDS_PROCESS_OR_PROGRAM;
        }
    }
    options.operands[options.operand_count] = NULL;
    int most = kind == OPERANDS_NONE                                ? 0
               : kind == OPERANDS_COMMAND || kind == OPERANDS_SHELL ? 1
                                                                    : count;
    if (options.operand_count > most)
        exit(complain_of_usage(command->name, "%s did not expect \"%s\"", command->name,
                               options.operands[most]));
    return options;
}
