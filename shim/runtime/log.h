/* The log. Each line is one write from a stack buffer to stderr or a file, at a limited rate. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>

#include "config/settings.h"
#include "shim/runtime/config.h"

/* `event` is a stable word for programs that read the JSON form. The arguments are evaluated only
 * if the line is wanted. */
#define LOG(level, event, ...) (log_wants(level) ? log_write(level, event, __VA_ARGS__) : (void)0)

/* Logs only the first time that this call site is reached. */
#define LOG_ONCE(level, event, ...)                                                                \
    do {                                                                                           \
        static atomic_flag said = ATOMIC_FLAG_INIT;                                                \
        if (!atomic_flag_test_and_set(&said))                                                      \
            LOG(level, event, __VA_ARGS__);                                                        \
    } while (0)

__attribute__((cold)) bool log_is_on(void);

/* Hooks ask at every call, so an unwanted level costs only two loads. */
static inline bool log_wants(enum log_level level) {
    return level <= config()->log_level && log_is_on();
}

/* Writes a line regardless of VRAMGOV_LOG; prefer the macros. */
__attribute__((cold, format(printf, 3, 4))) void log_write(enum log_level level, const char *event,
                                                           const char *format, ...);

/* Says why the process ends, regardless of VRAMGOV_LOG, on stderr as well as in any log file. */
void log_fatal(enum log_level level, const char *event, const char *message);

/* A settings_complaint_fn that logs. */
void log_complaint(enum log_level level, const char *message);

/* 0 if VRAMGOV_LOG_FILE can be written or is not set, or else an errno value. */
int log_try_file(void);

/* Formatting, as text or as JSON. */

enum {
    LOG_MESSAGE_CAPACITY = 512,
    /* Holds a message and a name in which every byte is escaped, and is atomic on a pipe. */
    LOG_LINE_CAPACITY = 4096,
};

struct log_line {
    char text[LOG_LINE_CAPACITY];
    size_t length;
};

/* Whatever bytes the message holds, the result is one line of valid UTF-8. */
void log_line_format(struct log_line *line, enum log_level level, const char *event,
                     const char *message);

/* Output. Neither function raises a signal or waits long for a reader. Both return 0 or an errno
 * value, which is EAGAIN if a slow reader made them drop the line. They may change errno. */

int log_output_to_stderr(const char *text, size_t length);
int log_output_to_file(const char *path, const char *text, size_t length);
