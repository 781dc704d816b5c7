#include "cli/doctor/findings.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/complain.h"
#include "cli/wrap.h"

static bool has_problem;
static size_t complaint_count;

void finding(enum verdict verdict, const char *format, ...) {
    static const char *const LABELS[] = {[OK] = "ok", [WARNING] = "warning", [PROBLEM] = "problem"};
    char line[COMPLAINT_CAPACITY];
    va_list arguments;
    va_start(arguments, format);
    complain_format(line, format, arguments);
    va_end(arguments);

    has_problem |= verdict == PROBLEM;
    complaint_count += verdict != OK;
    int column = printf("%-9s", LABELS[verdict]);
    if (isatty(STDOUT_FILENO))
        wrap_print(line, column);
    else
        puts(line);
    fflush(stdout); /* the next may take long */
}

void finding_of_setting(enum log_level level, const char *message) {
    finding(level == LOG_ERROR ? PROBLEM : WARNING, "%s", message);
}

size_t findings_complaint_count(void) {
    return complaint_count;
}

enum status findings_status(void) {
    return has_problem ? STATUS_FAILED : STATUS_OK;
}
