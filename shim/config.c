#include "shim/config.h"

#include <stdio.h>

#include "policy/units.h"
#include "shim/os/os.h"

static struct settings settings;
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
    settings_parse(&settings, os_environment(), remember);
}

/* Another library's constructor can reach a hook before vramgov's own has run. */
const struct settings *config(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return &settings;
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
