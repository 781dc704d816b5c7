/* Parses a subcommand's flags and prints its --help. getopt_long does not fit: it accepts
 * abbreviations, and cannot give a switch an optional separate word. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/command.h"
#include "cli/strings.h"

#define SHORTEST_NS (50 * MILLISECOND)
#define EXPECTED "is not valid: expected a duration of at least 50ms, such as 500ms, 15s or 2m"

enum {
    MEANING_COLUMN = 26,
    MAX_EDITS = 3,
    SHORTEST_ABBREVIATION = 3,
};

static const struct flag HELP_FLAG = {"help", NULL, "Show this help"};

const char *options_setting_flag(const struct setting *setting) {
    static char names[MAX_SETTINGS][32];
    char *name = names[setting - SETTINGS];
    const char *word = strchr(setting->variable, '_') + 1;
    for (size_t i = 0; word[i] != '\0' && i + 1 < sizeof names[0]; i++)
        name[i] = (char)(word[i] == '_' ? '-' : tolower(word[i]));
    return name;
}

const struct command *command_named(const struct command *const *commands, const char *name) {
    while (*commands && strcmp((*commands)->name, name) != 0)
        commands++;
    return *commands;
}

bool options_flag_at(const struct command *command, size_t position, struct known_flag *known) {
    size_t setting_count = command->takes_settings ? SETTINGS_COUNT : 0, own_count = 0;
    while (own_count < MAX_FLAGS && command->flags[own_count].name)
        own_count++;
    if (position < setting_count) {
        const struct setting *row = &SETTINGS[position];
        struct flag flag = {options_setting_flag(row), row->type->placeholder, row->meaning};
        *known = (struct known_flag){flag, row, position};
        return true;
    }
    size_t index = position - setting_count;
    *known =
        (struct known_flag){index < own_count ? command->flags[index] : HELP_FLAG, NULL, index};
    return index <= own_count;
}

bool options_flag_named(const struct command *command, const char *word, struct known_flag *known) {
    size_t length = strcspn(word, "=");
    for (size_t i = 0; string_starts_with(word, "--") && options_flag_at(command, i, known); i++)
        if (strlen(known->flag.name) == length - 2 &&
            string_starts_with(word + 2, known->flag.name))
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

static void show_description(const char *text) {
    for (struct span rest = span_of(text); rest.length > 0;) {
        struct span line = text_cut(&rest, '\n');
        if (line.start[0] == ' ')
            printf("%.*s\n", (int)line.length, line.start);
        else
            print_wrapped(line.start, 0);
    }
}

static void show_flag(const struct known_flag *known) {
    const struct flag *flag = &known->flag;
    int width = printf("  %s--%s", strcmp(flag->name, "help") == 0 ? "-h, " : "", flag->name);
    if (flag->placeholder)
        width += printf(is_switch(known) ? "[=%s]" : " %s", flag->placeholder);
    if (width + 2 > MEANING_COLUMN)
        printf("\n%*s", MEANING_COLUMN, "");
    else
        printf("%*s", MEANING_COLUMN - width, "");
    char meaning[512] = "";
    text_append(meaning, sizeof meaning, "%s", flag->meaning);
    if (known->setting && known->setting->fallback[0] != '\0')
        text_append(meaning, sizeof meaning, " [%s]", known->setting->fallback);
    print_wrapped(meaning, MEANING_COLUMN);
}

void command_print_help(const struct command *command) {
    int width = printf("Usage: vramgov %s ", command->name);
    print_wrapped(command->synopsis, width);
    putchar('\n');
    show_description(command->description);
    printf("\nFlags%s:\n", command->takes_settings ? ", with their defaults" : "");
    struct known_flag known;
    for (size_t i = 0; options_flag_at(command, i, &known); i++)
        show_flag(&known);
}

_Noreturn static void reject_flag(const struct command *command, const char *word) {
    const char *name = word + strspn(word, "-");
    struct suggestion suggestion = {.typed = {name, strcspn(name, "=")}};
    struct known_flag known;
    for (size_t i = 0; options_flag_at(command, i, &known); i++)
        suggestion_consider(&suggestion, known.flag.name);
    char hint[64] = "";
    if (suggestion.best)
        text_append(hint, sizeof hint, ". Did you mean --%s?", suggestion.best);
    exit(usage_error(command->name, "%s has no flag %.*s%s", command->name, (int)strcspn(word, "="),
                     word, hint));
}

/* Returns how many words the flag consumed. */
static int take_flag(const struct command *command, char **words, struct options *options) {
    const char *word = strcmp(words[0], "-h") == 0 ? "--help" : words[0];
    struct known_flag known;
    if (!options_flag_named(command, word, &known))
        reject_flag(command, word);
    if (known.flag.name == HELP_FLAG.name) {
        command_print_help(command);
        exit(flush_stdout(STATUS_OK));
    }
    const char *equals = strchr(word, '=');
    bool takes_next = !equals && options_flag_takes(&known, words[1]);
    /* In "run --strict true", the last word must be the program. */
    if (takes_next && is_switch(&known) && !words[2] && command->operands == OPERANDS_PROGRAM)
        takes_next = false;
    if (equals && !known.flag.placeholder)
        exit(usage_error(command->name, "--%s takes no value", known.flag.name));
    const char *alone = is_switch(&known) ? "on" : "";
    const char *value = equals ? equals + 1 : takes_next ? words[1] : alone;
    /* An empty value is probably a shell variable that was never set. */
    if (known.flag.placeholder && *text_skip_spaces(value) == '\0')
        exit(usage_error(command->name, "--%s needs a value: --%s %s", known.flag.name,
                         known.flag.name, known.flag.placeholder));
    const char **values = known.setting ? options->settings : options->flags;
    values[known.index] = value;
    return 1 + takes_next;
}

struct options options_parse(const struct command *command, int count, char **arguments) {
    if (!command->summary)
        return (struct options){command, .operands = arguments, .operand_count = count};
    enum operands kind = command->operands;
    struct options options = {command, .operands = arguments};
    bool takes_flags = true;
    for (int i = 0; i < count;) {
        if (takes_flags && strcmp(arguments[i], "--") == 0) {
            options.has_separator = true;
            takes_flags = false;
            i++;
        } else if (takes_flags && arguments[i][0] == '-' && arguments[i][1] != '\0') {
            i += take_flag(command, arguments + i, &options);
        } else {
            options.operands[options.operand_count++] = arguments[i++];
            takes_flags &= !command_takes_program(command);
        }
    }
    options.operands[options.operand_count] = NULL;
    int most = kind == OPERANDS_NONE                                ? 0
               : kind == OPERANDS_COMMAND || kind == OPERANDS_SHELL ? 1
                                                                    : count;
    if (options.operand_count > most)
        exit(usage_error(command->name, "%s did not expect \"%s\"", command->name,
                         options.operands[most]));
    return options;
}

uint64_t options_interval(const struct options *options, int flag, uint64_t fallback_ns) {
    const char *text = options->flags[flag];
    uint64_t ns = fallback_ns;
    if (text && (!units_parse_duration(text, &ns) || ns < SHORTEST_NS || ns == NEVER))
        exit(usage_error(options->command->name, "--interval \"%s\" " EXPECTED, text));
    return ns;
}

uint64_t options_timeout(const struct options *options, int flag, uint64_t fallback_ns) {
    const char *text = options->flags[flag];
    uint64_t ns = fallback_ns;
    if (text && (!units_parse_duration(text, &ns) || ns < SHORTEST_NS))
        exit(usage_error(options->command->name, "--timeout \"%s\" " EXPECTED ", or off", text));
    return ns;
}

/* An abbreviation is suggested but never accepted: a future flag could make it ambiguous. */
static bool abbreviates(struct span typed, const char *word) {
    return typed.length >= SHORTEST_ABBREVIATION && strncmp(typed.start, word, typed.length) == 0;
}

void suggestion_consider(struct suggestion *suggestion, const char *word) {
    struct span typed = suggestion->typed;
    size_t edits = abbreviates(typed, word) ? 1 : text_distance(typed.start, typed.length, word);
    bool is_close = edits <= MAX_EDITS && 2 * edits <= strlen(word) + 1 && edits < typed.length;
    if (is_close && (!suggestion->best || edits < suggestion->edits)) {
        suggestion->best = word;
        suggestion->edits = edits;
    }
}
