/* What each device of each process held, live and cached together, at the recent surveys. */
#pragma once

#include "cli/survey.h"

enum {
    HISTORY_LENGTH = 120,
};

struct series {
    struct id id;
    char device[sizeof((struct device_report *)NULL)->name];
    uint64_t bytes[HISTORY_LENGTH]; /* the latest is first; any may be UNKNOWN */
    size_t count;
};

struct history {
    struct series *series; /* the caller frees them */
    size_t count;
};

/* Forgets the processes that have ended. */
void history_record(struct history *history, const struct survey *survey);
/* NULL if there is none. */
const struct series *history_of(const struct history *history, const struct process *process,
                                const struct device_report *device);
