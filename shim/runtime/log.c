#include "shim/runtime/log.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/rate_limit.h"
#include "base/text.h"
#include "base/units.h"
#include "config/settings.h"
#include "os/lock.h"
#include "os/os.h"
#include "shim/runtime/config.h"
#include "shim/runtime/process.h"

#define APPEND(line, ...) text_append((line)->text, sizeof(line)->text, __VA_ARGS__)

static void append_escaped(struct log_line *line, const char *text, bool json) {
    text_append_escaped(line->text, sizeof line->text, text,
                        json ? ESCAPES_JSON : ESCAPES_TERMINAL);
}

static void append_name(struct log_line *line, bool json) {
    char name[SETTINGS_NAME_CAPACITY] = "";
    text_append(name, sizeof name, "%s", config_name());
    append_escaped(line, name, json);
}

static void format_text(struct log_line *line, enum log_level level, const char *message) {
    APPEND(line, "vramgov[");
    append_name(line, false);
    APPEND(line, ":%d] %s: ", (int)getpid(), LOG_LEVEL_NAMES[level]);
    append_escaped(line, message, false);
    APPEND(line, "\n");
}

static void format_json(struct log_line *line, enum log_level level, const char *event,
                        const char *message) {
    uint64_t now_ms = os_date_ns() / MILLISECOND;
    APPEND(line, "{\"time\":%lld.%03d,\"level\":\"%s\",\"name\":\"", (long long)(now_ms / 1000),
           (int)(now_ms % 1000), LOG_LEVEL_NAMES[level]);
    append_name(line, true);
    APPEND(line, "\",\"pid\":%d,\"event\":\"%s\",\"message\":\"", (int)getpid(), event);
    append_escaped(line, message, true);
    APPEND(line, "\"}\n");
}

void log_line_format(struct log_line *line, enum log_level level, const char *event,
                     const char *message) {
    line->text[0] = '\0';
    if (config()->log_format == LOG_JSON)
        format_json(line, level, event, message);
    else
        format_text(line, level, message);
    line->length = strlen(line->text);
}

/* Two rate limits, so that a flood of debug lines never crowds out a warning. */
enum {
    MAIN_LINES_PER_SECOND = 50,
    DETAIL_LINES_PER_SECOND = 1000,
};

static struct rate main_rate, detail_rate;
static atomic_uint unread_count; /* lines dropped since stderr last accepted a line */

/* Fixed at the first line, so that a later chdir does not move the log. */
static char directory[PATH_MAX];

static void note_directory(void) {
    if (!getcwd(directory, sizeof directory))
        strcpy(directory, ".");
}

static void expand_path(const char *pattern, char *path, size_t capacity) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (pattern[0] != '/' && pthread_once(&once, note_directory) == 0)
        text_append(path, capacity, "%s/", directory);
    for (; *pattern != '\0'; pattern++) {
        bool is_mark = *pattern == '%';
        pattern += is_mark;
        char host[256] = "";
        if (is_mark && *pattern == 'p')
            text_append(path, capacity, "%d", (int)getpid());
        else if (is_mark && *pattern == 'h' && gethostname(host, sizeof host - 1) == 0)
            text_append(path, capacity, "%s", host);
        else
            text_append(path, capacity, "%c", *pattern);
    }
}

static void explain_file_error(const char *path, int error) {
    static atomic_flag said = ATOMIC_FLAG_INIT;
    if (atomic_flag_test_and_set(&said))
        return;
    char message[LOG_MESSAGE_CAPACITY] = "";
    text_append(message, sizeof message,
                "cannot write VRAMGOV_LOG_FILE %.300s: %s. Logging to stderr instead", path,
                strerror(error));
    struct log_line line;
    log_line_format(&line, LOG_ERROR, "log", message);
    log_output_to_stderr(line.text, line.length);
}

static bool append_to_file(const struct log_line *line) {
    char path[PATH_MAX] = "";
    expand_path(config()->log_file, path, sizeof path);
    int error = log_output_to_file(path, line->text, line->length);
    if (error != 0)
        explain_file_error(path, error);
    return error == 0;
}

int log_try_file(void) {
    char path[PATH_MAX] = "";
    expand_path(config()->log_file, path, sizeof path);
    return config()->log_file[0] == '\0' ? 0 : log_output_to_file(path, "", 0);
}

/* False if nobody is reading. */
static bool emit(enum log_level level, const char *event, const char *message) {
    struct log_line line;
    log_line_format(&line, level, event, message);
    return (config()->log_file[0] != '\0' && append_to_file(&line)) ||
           log_output_to_stderr(line.text, line.length) != EAGAIN;
}

static void report_dropped_lines(enum log_level level, unsigned over_rate_count) {
    char message[96];
    unsigned count = atomic_exchange(&unread_count, 0);
    if (count > 0) {
        snprintf(message, sizeof message, "%u lines were dropped while stderr was full", count);
        unread_count += emit(level, "log", message) ? 0 : count;
    }
    if (over_rate_count > 0) {
        snprintf(message, sizeof message, "%u lines were dropped by the rate limit",
                 over_rate_count);
        unread_count += emit(level, "log", message) ? 0 : over_rate_count;
    }
}

static bool within_rate(enum log_level level, unsigned *dropped) {
    bool is_detail = level > LOG_INFO;
    lock_take(LOCK_LOG_RATE);
    bool admitted =
        rate_admits(is_detail ? &detail_rate : &main_rate, os_now_ns(),
                    is_detail ? DETAIL_LINES_PER_SECOND : MAIN_LINES_PER_SECOND, dropped);
    lock_release(LOCK_LOG_RATE);
    return admitted;
}

bool log_is_on(void) {
    return !process.is_forked_child && config()->mode != MODE_OFF;
}

void log_write(enum log_level level, const char *event, const char *format, ...) {
    unsigned dropped;
    if (!within_rate(level, &dropped))
        return;
    /* Writing is a cancellation point, and the caller may hold a lock. */
    struct os_thread_state saved = os_save_thread_state();

    report_dropped_lines(level, dropped);
    char message[LOG_MESSAGE_CAPACITY];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    unread_count += !emit(level, event, message);

    os_restore_thread_state(saved);
}

void log_fatal(enum log_level level, const char *event, const char *message) {
    struct os_thread_state saved = os_save_thread_state();
    struct log_line line;
    log_line_format(&line, level, event, message);
    if (config()->log_file[0] != '\0')
        append_to_file(&line);
    log_output_to_stderr(line.text, line.length);
    os_restore_thread_state(saved);
}

void log_complaint(enum log_level level, const char *message) {
    LOG(level, "setting", "%s", message);
}
