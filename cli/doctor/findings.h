/* The doctor's lines on stdout. Each is escaped, and says what to do unless it is ok. */
#pragma once

#include "cli/command.h"
#include "config/settings.h"

enum verdict {
    OK,
    WARNING,
    PROBLEM,
};

__attribute__((format(printf, 2, 3))) void finding(enum verdict verdict, const char *format, ...);

/* A settings_complaint_fn. */
void finding_of_setting(enum log_level level, const char *message);

/* Warnings and problems so far. */
size_t findings_complaint_count(void);

/* Failure if there was a problem. */
enum status findings_status(void);
