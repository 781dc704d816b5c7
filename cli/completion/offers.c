/* `vramgov __complete WORD...` says what could take the place of the last word. Its first line is
 * "files", "folders", "program N" if another command line starts at word N, or "words". Each of
 * those words follows on a line, with a tab and its meaning. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "cli/options.h"
#include "cli/survey.h"
#include "cli/words.h"
#include "config/types.h"

struct line {
    const struct usage *usage;
    const char *typed; /* of the last word */
    const char *state_dir;
    int first_operand; /* its place among the arguments, or 0 */
    bool takes_flags;
    bool awaits_value; /* of `flag` */
    struct known_flag flag;
};

static bool is_plain(const char *text) {
    for (size_t length; (length = text_printable_length(text)) > 0;)
        text += length;
    return *text == '\0';
}

static void offer(const char *typed, const char *word, const char *meaning) {
    if (word[0] != '\0' && string_starts_with(word, typed) && is_plain(word))
        printf("%s%s%s\n", word, meaning[0] && is_plain(meaning) ? "\t" : "",
               is_plain(meaning) ? meaning : "");
}

static void offer_commands(const char *typed) {
    for (size_t i = 0; i < COMMAND_COUNT; i++)
        if (COMMANDS[i].summary)
            offer(typed, COMMANDS[i].name, COMMANDS[i].summary);
}

static void offer_flags(const struct line *line) {
    struct known_flag known;
    for (size_t i = 0; options_flag_at(line->usage, i, &known); i++)
        offer(line->typed, string_format("--%s", known.flag.name), known.flag.meaning);
}

/* The words in a setting's list of accepted forms that are themselves values. */
static void offer_choices(const char *typed, const char *prefix, const struct setting *setting) {
    struct words words = words_split(setting->type->accepted, " ,/");
    struct settings scratch;
    for (size_t i = 0; i < words.count && setting->type != &SETTING_LABEL; i++)
        if (text_is_letter(words.items[i][0]) &&
            setting->type->parse(words.items[i], (char *)&scratch + setting->offset))
            offer(typed, string_format("%s%s", prefix, words.items[i]), "");
}

static void offer_values(const char *typed, const char *prefix, const struct known_flag *known) {
    const char *placeholder = known->flag.placeholder ? known->flag.placeholder : "";
    bool is_folder = strcmp(placeholder, "DIR") == 0;
    bool is_file = strcmp(placeholder, "PATH") == 0 || strcmp(placeholder, "FILE") == 0;
    puts(is_folder ? "folders" : is_file ? "files" : "words");
    if (known->setting && !is_folder && !is_file)
        offer_choices(typed, prefix, known->setting);
}

/* Without asking the processes, so that it is quick. Pids come only once a digit is typed. */
static void offer_processes(const struct line *line) {
    struct survey survey;
    survey_take(&survey, line->state_dir, SURVEY_QUIET);
    for (size_t i = 0; i < survey.count; i++) {
        const char *name = survey.processes[i].report->name;
        const char *pid = string_format("%" PRIu64, survey.processes[i].pid);
        offer(line->typed, name, string_format("pid %s", pid));
        if (line->typed[0] != '\0' || !is_plain(name))
            offer(line->typed, pid, name);
    }
    survey_free(&survey);
}

static void offer_operands(const struct line *line) {
    enum operands kind = line->usage->operands;
    if (kind == OPERANDS_PROCESSES || kind == OPERANDS_PROCESSES_OR_CHANGES ||
        kind == OPERANDS_PROCESS_OR_PROGRAM)
        offer_processes(line);
    if (kind == OPERANDS_COMMAND && !line->first_operand)
        offer_commands(line->typed);
    struct words shells = words_split(line->usage->synopsis, "|");
    for (size_t i = 0; kind == OPERANDS_SHELL && !line->first_operand && i < shells.count; i++)
        offer(line->typed, shells.items[i], "");
}

static bool names_flag(const struct usage *usage, const char *word, struct known_flag *known) {
    return string_starts_with(word, "--") &&
           options_flag_named(usage, (struct span){word + 2, strcspn(word + 2, "=")}, known);
}

static bool ends_with_program(const struct usage *usage) {
    return usage->operands == OPERANDS_PROGRAM || usage->operands == OPERANDS_PROCESS_OR_PROGRAM;
}

/* Goes through the words between the subcommand and the last, as options_parse would. */
static void read_line(struct line *line, int last, char **arguments) {
    for (int i = 2; i < last; i++) {
        const char *word = arguments[i], *equals = strchr(word, '=');
        if (!line->takes_flags || word[0] != '-') {
            line->first_operand = line->first_operand ? line->first_operand : i;
            line->takes_flags &= !ends_with_program(line->usage);
        } else if (names_flag(line->usage, word, &line->flag)) {
            bool takes_next = !equals && options_flag_takes(&line->flag, arguments[i + 1]);
            if (strcmp(line->flag.flag.name, "state-dir") == 0)
                line->state_dir = equals ? equals + 1 : arguments[i + 1];
            i += takes_next;
            line->awaits_value = i == last;
        } else {
            line->takes_flags = strcmp(word, "--") != 0;
        }
    }
}

static void offer_for(struct line *line, int last) {
    const char *typed = line->typed, *equals = strchr(typed, '=');
    bool is_flag = line->takes_flags && typed[0] == '-';
    bool may_be_process = line->usage->operands == OPERANDS_PROCESS_OR_PROGRAM &&
                          line->takes_flags && !strchr(typed, '/');
    if (line->awaits_value) {
        offer_values(typed, "", &line->flag);
    } else if (is_flag && equals && names_flag(line->usage, typed, &line->flag)) {
        offer_values(typed, string_of((struct span){typed, equals + 1 - typed}), &line->flag);
    } else if (!is_flag && !may_be_process && ends_with_program(line->usage)) {
        printf("program %d\n", line->first_operand ? line->first_operand : last);
    } else {
        puts("words");
        if (is_flag || line->usage->operands == OPERANDS_NONE)
            offer_flags(line);
        else
            offer_operands(line);
    }
}

enum status offers_command(int count, char **arguments) {
    if (count < 2)
        return STATUS_USAGE;
    int last = count - 1;
    const struct command *command = last > 1 ? command_named(arguments[1]) : NULL;
    if (command && command->summary) {
        struct line line = {command->usage, arguments[last], .takes_flags = true};
        read_line(&line, last, arguments);
        offer_for(&line, last);
        return STATUS_OK;
    }
    puts("words");
    if (last == 1 && arguments[1][0] == '-') {
        offer(arguments[1], "--help", "Show the help");
        offer(arguments[1], "--version", "Show the version");
    } else if (last == 1) {
        offer_commands(arguments[1]);
    }
    return STATUS_OK;
}
