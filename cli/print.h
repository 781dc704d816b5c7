/* Errors and warnings, as "vramgov: ..." on stderr, and wrapped text. Messages are escaped, so they
 * may quote any bytes. A function that returns a status gives the status to exit with. */
#pragma once

#include <stdarg.h>

#include "config/settings.h"

enum status {
    STATUS_OK = 0,
    STATUS_FAILED = 1,
    STATUS_USAGE = 2,
    STATUS_CANNOT_RUN = 126,
    STATUS_NOT_FOUND = 127,
};

enum {
    PRINT_LINE_CAPACITY = 8192,
};

__attribute__((format(printf, 1, 2))) enum status print_error(const char *format, ...);
__attribute__((format(printf, 1, 2))) void print_warning(const char *format, ...);

/* Also points to the --help of the subcommand, or with NULL to the general --help. */
__attribute__((format(printf, 2, 3))) enum status usage_error(const char *command,
                                                              const char *format, ...);

/* Formats one escaped line. A huge message loses its middle, since the reason is at the end. */
__attribute__((format(printf, 2, 0))) void format_message(char line[PRINT_LINE_CAPACITY],
                                                          const char *format, va_list arguments);

settings_complaint_fn print_setting_problem, ignore_setting_problem;

/* Prints one paragraph, wrapped to 80 columns. The cursor is at `column`, and later lines are
 * indented to it. */
void print_wrapped(const char *text, int column);

/* If any output was lost, prints an error and turns success into failure. */
enum status flush_stdout(enum status status);
