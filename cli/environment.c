#include "cli/environment.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/complain.h"
#include "cli/platform.h"
#include "cli/words.h"
#include "state/folder.h"

/* A complaint carries no context of its own. */
static struct {
    settings_complaint_fn *report;
    const struct setting *from_flag; /* or NULL */
    bool has_errors;
} checking;

static void relay(enum log_level level, const char *message) {
    const struct setting *setting = checking.from_flag;
    if (setting)
        message = string_format("--%s%s", options_setting_flag(setting),
                                message + strlen(setting->variable));
    checking.has_errors |= level == LOG_ERROR;
    checking.report(level, message);
}

static void ignore(enum log_level level, const char *message) {
    (void)level, (void)message;
}

void environment_read(char *const *variables, struct settings *settings) {
    settings_parse(settings, variables, ignore);
}

const char *environment_value(char *const *variables, const char *name) {
    for (; variables && *variables; variables++)
        if (string_starts_with(*variables, name) && (*variables)[strlen(name)] == '=')
            return *variables + strlen(name) + 1;
    return NULL;
}

void environment_set(const char *name, const char *value) {
    /* setenv replaces only the first of a name, and the library goes by the last. */
    const char *copy = string_format("%s", value);
    if (unsetenv(name) != 0 || setenv(name, copy, true) != 0)
        exit(complain("cannot set %s: %s", name, strerror(errno)));
}

static const char *with_percent_signs_doubled(const char *text) {
    const char *result = "";
    for (const char *sign; (sign = strchr(text, '%')); text = sign + 1)
        result = string_format("%s%.*s%%%%", result, (int)(sign - text), text);
    return string_format("%s%s", result, text);
}

const char *environment_absolute_log_file(const char *value) {
    struct settings settings;
    environment_read((char *[]){(char *)string_format("VRAMGOV_LOG_FILE=%s", value), NULL},
                     &settings);
    char directory[PATH_MAX];
    if (settings.log_file[0] == '\0' || settings.log_file[0] == '/' ||
        !getcwd(directory, sizeof directory))
        return value;
    return string_format("%s/%s", with_percent_signs_doubled(directory), settings.log_file);
}

/* So that they mean the same to a child that starts in another directory. */
static void make_paths_absolute(void) {
    struct settings settings;
    environment_read(environ, &settings);
    char path[PATH_MAX];
    if (settings.log_file[0] != '\0')
        environment_set("VRAMGOV_LOG_FILE", environment_absolute_log_file(settings.log_file));
    folder_locate(settings.state_dir, path);
    if (path[0] != '\0' && settings.state_dir[0] != '/' && strcmp(settings.state_dir, "auto") != 0)
        environment_set("VRAMGOV_STATE_DIR", path);
}

/* For a known name, settings_parse would go on to say that the default is used. */
static void check_variable(const struct options *options, char *entry) {
    struct settings scratch = {0};
    struct span name = {entry, strcspn(entry, "=")};
    const struct setting *setting = entry[name.length] ? settings_named(name) : NULL;
    checking.from_flag = setting && options->settings[setting - SETTINGS] ? setting : NULL;
    if (setting)
        settings_assign(&scratch, setting, entry + name.length + 1, relay);
    else
        settings_parse(&scratch, (char *[]){entry, NULL}, relay);
}

bool environment_prepare(const struct options *options, struct settings *settings,
                         settings_complaint_fn *report) {
    checking.report = report;
    for (size_t i = 0; i < SETTINGS_COUNT; i++)
        if (options->settings[i])
            environment_set(SETTINGS[i].variable, options->settings[i]);
    make_paths_absolute();
    for (char **entry = environ; *entry; entry++)
        check_variable(options, *entry);
    environment_read(environ, settings);
    return !checking.has_errors;
}
