#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "cli/complain.h"
#include "cli/environment.h"
#include "cli/options.h"
#include "cli/shared_flags.h"
#include "cli/steer/orders.h"

#define PREFIX "VRAMGOV_"

/* Its --state-dir is the flag of that setting. */
const struct usage SET_USAGE = {
    .synopsis = "[FLAG]... {TARGET | --all} SETTING=VALUE...",
    .description = "Changes the settings of running processes. These are all the same:\n"
                   "  vramgov set server cache-limit=1G\n"
                   "  vramgov set server --cache-limit 1G\n"
                   "  vramgov set server VRAMGOV_CACHE_LIMIT=1G\n\n"
                   "An empty value means the default. Adapters, wire, mode and strict are read "
                   "only at the start, and --state-dir says where to look.\n\n" TARGETS_HELP,
    .operands = OPERANDS_PROCESSES_OR_CHANGES,
    .flags = {ORDERS_ALL_FLAG, ORDERS_TIMEOUT_FLAG},
    .takes_settings = true,
};

/* What comes before any "=" in the word, spelt as a variable. */
static const struct setting *look_up(const char *word,
                                     const struct setting *(*find)(struct span name)) {
    char variable[64] = "";
    bool has_prefix = text_span_equals(word, strlen(PREFIX), PREFIX);
    text_append(variable, sizeof variable, "%s%.*s", has_prefix ? "" : PREFIX,
                (int)strcspn(word, "="), word);
    for (char *c = variable; *c != '\0'; c++)
        *c = (char)(*c == '-' ? '_' : toupper((unsigned char)*c));
    return find((struct span){variable, strlen(variable)});
}

/* A process may be called "log" or "limit". */
static bool starts_with_target(char *const *words) {
    if (!words[0] || !look_up(words[0], settings_named))
        return words[0] != NULL;
    return !strchr(words[0], '=') && (!words[1] || look_up(words[1], settings_named));
}

static enum status reject_name(const char *word) {
    const struct setting *nearest = look_up(word, settings_nearest);
    int length = (int)strcspn(word, "=");
    if (nearest)
        return complain_of_usage("set", "\"%.*s\" is not a setting. Did you mean %s?", length, word,
                                 options_setting_flag(nearest));
    return complain_of_usage("set", "\"%.*s\" is not a setting%s", length, word,
                             word[length] ? "" : ", and set takes either one target or --all");
}

static enum status read_changes(char *const *words, const char **values) {
    for (; *words; words++) {
        const struct setting *setting = look_up(*words, settings_named);
        const char *equals = strchr(*words, '=');
        if (!setting)
            return reject_name(*words);
        if (!equals && (!words[1] || (strchr(words[1], '=') && look_up(words[1], settings_named))))
            return complain_of_usage("set", "%s needs a value: %s=VALUE", *words, *words);
        values[setting - SETTINGS] = equals ? equals + 1 : *++words;
    }
    return STATUS_OK;
}

static bool fits(const struct setting *setting, const char *value) {
    struct message longest = {.serial = UINT32_MAX, .word = MESSAGE_SET};
    char line[MESSAGE_LINE_CAPACITY];
    memset(longest.from.digits, '0', ID_LENGTH);
    int length = snprintf(longest.text, sizeof longest.text, "%s=%s", setting->variable, value);
    return length < (int)sizeof longest.text && message_format(&longest, line);
}

/* The process's answer tells of a value that is only doubtful. */
static void complain_if_invalid(enum log_level level, const char *message) {
    if (level == LOG_ERROR)
        complain("%s", message);
}

/* Complains if not. */
static bool can_send(const struct setting *setting, const char *value) {
    struct settings scratch = {0};
    if (setting->traits & FIXED)
        complain("%s is read only at the start. Restart the process to change it",
                 setting->variable);
    else if (!fits(setting, value))
        complain("the value of %s is too long to send to a running process", setting->variable);
    else
        return settings_assign(&scratch, setting, value, complain_if_invalid);
    return false;
}

static enum status give_changes(struct orders *orders, const char *const *values) {
    bool is_valid = true;
    for (size_t i = 0; i < SETTINGS_COUNT; i++) {
        if (!values[i])
            continue;
        bool is_log_file = SETTINGS[i].offset == offsetof(struct settings, log_file);
        const char *value = is_log_file ? environment_absolute_log_file(values[i]) : values[i];
        is_valid &= can_send(&SETTINGS[i], value);
        text_append(orders->texts[orders->text_count++], MESSAGE_TEXT_CAPACITY, "%s=%s",
                    SETTINGS[i].variable, value);
    }
    if (orders->text_count == 0)
        return complain_of_usage("set", "set needs a setting, such as cache-limit=1G");
    return is_valid ? commands_give(orders) : STATUS_USAGE;
}

enum status set_command(int count, char **arguments) {
    struct options options = options_parse(count, arguments);
    const char **state_dir = &options.settings[look_up("state-dir", settings_named) - SETTINGS];
    struct orders orders = {"set",
                            *state_dir,
                            options.flags[ORDERS_TIMEOUT],
                            options.operands,
                            .target_count = !options.flags[ORDERS_ALL],
                            .word = MESSAGE_SET};
    *state_dir = NULL;
    if (orders.target_count > 0 && !starts_with_target(options.operands))
        return complain_of_usage("set", "set needs a pid, a name or --all before the settings");
    enum status status = read_changes(options.operands + orders.target_count, options.settings);
    return status == STATUS_OK ? give_changes(&orders, options.settings) : status;
}
