/* Errors and warnings, as "vramgov: ..." on stderr. The whole line is escaped, so any text may go
 * into it. Those that return a status give the one to exit with. */
#pragma once

#include <stdarg.h>

#include "cli/command.h"
#include "config/settings.h"

__attribute__((format(printf, 1, 2))) enum status complain(const char *format, ...);
__attribute__((format(printf, 1, 2))) void complain_mildly(const char *format, ...);

/* Also points to the --help of the subcommand so named, or with NULL to the general one. */
__attribute__((format(printf, 2, 3))) enum status complain_of_usage(const char *command,
                                                                    const char *format, ...);

enum {
    COMPLAINT_CAPACITY = 8192,
};

/* Makes one safe line. Of a huge text it leaves out the middle, since the reason follows the value.
 */
__attribute__((format(printf, 2, 0))) void complain_format(char line[COMPLAINT_CAPACITY],
                                                           const char *format, va_list arguments);

/* A settings_complaint_fn. */
void complain_of_setting(enum log_level level, const char *message);

/* Flushes stdout. If anything written there was lost, it says so and turns success to failure. */
enum status complain_if_output_lost(enum status status);
