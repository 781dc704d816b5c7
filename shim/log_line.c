#include "shim/log_line.h"

#include <string.h>
#include <unistd.h>

#include "policy/text.h"
#include "policy/units.h"
#include "shim/config.h"
#include "shim/os/os.h"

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
