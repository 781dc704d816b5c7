#include "shim/config.h"

#include <stdio.h>

#include "policy/units.h"
#include "shim/os/os.h"

const struct settings *_Atomic config_current;

static struct settings at_start;
static bool has_errors;

static struct {
    enum log_level level;
    char message[SETTINGS_COMPLAINT_CAPACITY];
} complaints[16];
static size_t complaint_count;

static void remember(enum log_level level, const char *message) {
    has_errors |= level == LOG_ERROR;
    if (complaint_count == COUNT_OF(complaints)) {
        message = "more VRAMGOV_ variables are wrong; fix those above to see them";
        complaint_count--;
    }
    complaints[complaint_count].level = level;
    snprintf(complaints[complaint_count++].message, SETTINGS_COMPLAINT_CAPACITY, "%s", message);
}

static void load(void) {
    settings_parse(&at_start, os_environment(), remember);
    config_current = &at_start;
}

const struct settings *config_load(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return config_current;
}

const struct settings *config_at_start(void) {
    config();
    return &at_start;
}

static void withdraw_complaints(const struct setting *setting) {
    size_t kept = 0;
    for (size_t i = 0; i < complaint_count; i++)
        if (!settings_is_about(setting, complaints[i].message))
            complaints[kept++] = complaints[i];
    complaint_count = kept;
}

/* Readers take no lock, and are done long before a copy comes round again. */
void config_replace(const struct settings *changed, const struct setting *setting) {
    static struct settings copies[32];
    static size_t count;
    struct settings *copy = &copies[count++ % COUNT_OF(copies)];
    *copy = *changed;
    config_current = copy;
    withdraw_complaints(setting);
}

const char *config_name(void) {
    const char *name = config()->name;
    return name[0] ? name : os_program_name();
}

bool config_has_errors(void) {
    config();
    return has_errors;
}

void config_report(settings_complaint_fn *report) {
    config();
    for (size_t i = 0; i < complaint_count; i++)
        report(complaints[i].level, complaints[i].message);
}
