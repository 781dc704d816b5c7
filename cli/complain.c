#include "cli/complain.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    LONGEST_HEAD = 300,
    LONGEST_TAIL = 700,
};

void complain_format(char line[COMPLAINT_CAPACITY], const char *format, va_list arguments) {
    char *text, kept[LONGEST_HEAD + LONGEST_TAIL + 64] = "";
    int length = vasprintf(&text, format, arguments);
    if (length < 0)
        text_append(kept, sizeof kept, "out of memory");
    else if (length < (int)sizeof kept)
        text_append(kept, sizeof kept, "%s", text);
    else
        text_append(kept, sizeof kept, "%.*s[%d more bytes]%s", LONGEST_HEAD, text,
                    length - LONGEST_HEAD - LONGEST_TAIL, text + length - LONGEST_TAIL);
    if (length >= 0)
        free(text);
    line[0] = '\0';
    text_append_escaped(line, COMPLAINT_CAPACITY, kept, ESCAPES_TERMINAL);
}

__attribute__((format(printf, 2, 0))) static void say(const char *label, const char *format,
                                                      va_list arguments) {
    char line[COMPLAINT_CAPACITY];
    complain_format(line, format, arguments);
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
