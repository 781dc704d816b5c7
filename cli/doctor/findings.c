#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/doctor/doctor.h"

size_t finding_counts[SEVERITY_COUNT];

void finding(enum severity severity, const char *format, ...) {
    static const char *const LABELS[] = {[OK] = "ok", [WARNING] = "warning", [PROBLEM] = "problem"};
    char line[PRINT_LINE_CAPACITY];
    va_list arguments;
    va_start(arguments, format);
    format_message(line, format, arguments);
    va_end(arguments);

    finding_counts[severity]++;
    int column = printf("%-9s", LABELS[severity]);
    if (isatty(STDOUT_FILENO))
        print_wrapped(line, column);
    else
        puts(line);
    fflush(stdout); /* the next check may take long */
}

void finding_of_setting(enum log_level level, const char *message) {
    finding(level == LOG_ERROR ? PROBLEM : WARNING, "%s", message);
}
