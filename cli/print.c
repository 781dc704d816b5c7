#include "cli/print.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    LONGEST_HEAD = 300,
    LONGEST_TAIL = 700,
    WIDTH = 79,
};

void format_message(char line[PRINT_LINE_CAPACITY], const char *format, va_list arguments) {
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
    text_append_escaped(line, PRINT_LINE_CAPACITY, kept, ESCAPES_TERMINAL);
}

__attribute__((format(printf, 2, 0))) static void print_line(const char *label, const char *format,
                                                             va_list arguments) {
    char line[PRINT_LINE_CAPACITY];
    format_message(line, format, arguments);
    fprintf(stderr, "vramgov: %s%s\n", label, line);
}

enum status print_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_line("", format, arguments);
    va_end(arguments);
    return STATUS_FAILED;
}

void print_warning(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_line("warning: ", format, arguments);
    va_end(arguments);
}

enum status usage_error(const char *command, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_line("", format, arguments);
    va_end(arguments);
    fprintf(stderr, "Try 'vramgov %s%s--help'.\n", command ? command : "", command ? " " : "");
    return STATUS_USAGE;
}

void print_setting_problem(enum log_level level, const char *message) {
    if (level == LOG_ERROR)
        print_error("%s", message);
    else
        print_warning("%s", message);
}

void ignore_setting_problem(enum log_level level, const char *message) {
    (void)level, (void)message;
}

enum status flush_stdout(enum status status) {
    bool is_flushed = fflush(stdout) == 0;
    if (is_flushed && !ferror(stdout))
        return status;
    print_error("cannot write to standard output%s%s", is_flushed ? "" : ": ",
                is_flushed ? "" : strerror(errno));
    return status == STATUS_OK ? STATUS_FAILED : status;
}

void print_wrapped(const char *text, int column) {
    int reached = column;
    while (*text != '\0' && *text != '\n') {
        int length = (int)strcspn(text, " \n");
        if (reached > column && reached + 1 + length > WIDTH) {
            printf("\n%*s", column, "");
            reached = column;
        }
        reached += printf("%s%.*s", reached > column ? " " : "", length, text);
        text += length + strspn(text + length, " ");
    }
    putchar('\n');
}
