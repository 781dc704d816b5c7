#include "cli/complain.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum {
    LINE_CAPACITY = 8192,
};

__attribute__((format(printf, 2, 0))) static void say(const char *label, const char *format,
                                                      va_list arguments) {
    char raw[LINE_CAPACITY], line[LINE_CAPACITY] = "";
    vsnprintf(raw, sizeof raw, format, arguments);
    text_append_escaped(line, sizeof line, raw, ESCAPES_TERMINAL);
    fprintf(stderr, "vramgov: %s%s\n", label, line);
}

enum status complain(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    say("", format, arguments);
    va_end(arguments);
    return STATUS_FAILED;
}

void complain_mildly(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    say("warning: ", format, arguments);
    va_end(arguments);
}

enum status complain_of_usage(const char *command, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    say("", format, arguments);
    va_end(arguments);
    fprintf(stderr, "Try 'vramgov %s%s--help'.\n", command ? command : "", command ? " " : "");
    return STATUS_USAGE;
}

void complain_of_setting(enum log_level level, const char *message) {
    if (level == LOG_ERROR)
        complain("%s", message);
    else
        complain_mildly("%s", message);
}

enum status complain_if_output_lost(enum status status) {
    bool is_flushed = fflush(stdout) == 0;
    if (is_flushed && !ferror(stdout))
        return status;
    complain("cannot write to standard output%s%s", is_flushed ? "" : ": ",
             is_flushed ? "" : strerror(errno));
    return status == STATUS_OK ? STATUS_FAILED : status;
}
