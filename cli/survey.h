/* The governed processes in the state folder, with their reports. */
#pragma once

#include "state/folder.h"
#include "state/report.h"

enum response {
    RESPONSE_NOT_ASKED, /* as on a read-only mount */
    RESPONSE_GIVEN,
    RESPONSE_MISSING, /* so the figures are its last */
};

struct process {
    struct id id;
    uint64_t pid;    /* as this namespace sees it, or else the report's own */
    bool is_visible; /* it is the first of those */
    enum response response;
    struct report *report;
};

struct survey {
    char path[PATH_MAX];
    char problem[PATH_MAX + 256]; /* a whole sentence, if there is no survey */
    struct folder folder;         /* not open if no process has made it yet */
    struct process *processes;    /* in the order of their pids */
    size_t count;
    size_t unreadable_count; /* alive, but left out */
    uint64_t now_ms;         /* since 1970 */
};

enum survey_manner {
    SURVEY_FRESH = 1 << 0, /* has each report brought up to date, which takes up to 400 ms */
    SURVEY_QUIET = 1 << 1, /* says nothing on stderr, of the problem or of unreadable reports */
};

/* `state_dir` is the value of --state-dir, or NULL for VRAMGOV_STATE_DIR. False if the folder is
 * off or refused. Either way, survey_free follows. */
bool survey_take(struct survey *survey, const char *state_dir, unsigned manner);
void survey_free(struct survey *survey);

size_t survey_device_count(const struct survey *survey);

/* Says on stdout that nothing is governed, and what the usual causes are. */
void survey_print_absence(const struct survey *survey);
