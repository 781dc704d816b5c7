#include "shim/log_line.h"

#include <string.h>
#include <time.h>
#include <unistd.h>

#include "policy/text.h"
#include "policy/units.h"
#include "shim/config.h"
#include "shim/os/os.h"

#define APPEND(line, ...) text_append((line)->text, sizeof(line)->text, __VA_ARGS__)

/* Bytes in the printable character at `text`; 0 for a control character or broken UTF-8. */
static size_t printable_length(const unsigned char *text) {
    if (text[0] < 0x80)
        return text[0] >= ' ' && text[0] != 0x7f;
    static const uint32_t LEAST_BY_LENGTH[] = {[2] = 0xa0, [3] = 0x800, [4] = 0x10000};
    size_t length = text[0] < 0xe0 ? 2 : text[0] < 0xf0 ? 3 : 4;
    uint32_t code = text[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3fU);
    }
    bool valid = text[0] >= 0xc0 && text[0] < 0xf8 && code >= LEAST_BY_LENGTH[length] &&
                 code <= 0x10ffff && (code < 0xd800 || code > 0xdfff);
    return valid ? length : 0;
}

static void append_escaped(struct log_line *line, const char *text, bool json) {
    while (*text != '\0') {
        size_t length = printable_length((const unsigned char *)text);
        if (length == 0)
            APPEND(line, json ? "\\u%04x" : "\\x%02x", (unsigned char)*text);
        else
            APPEND(line, "%s%.*s", json && strchr("\"\\", *text) ? "\\" : "", (int)length, text);
        text += length ? length : 1;
    }
}

static void append_name(struct log_line *line, bool json) {
    char name[SETTINGS_NAME_CAPACITY] = "";
    text_append(name, sizeof name, "%s", config()->name[0] ? config()->name : os_program_name());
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
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    APPEND(line, "{\"time\":%lld.%03d,\"level\":\"%s\",\"name\":\"", (long long)now.tv_sec,
           (int)((uint64_t)now.tv_nsec / MILLISECOND), LOG_LEVEL_NAMES[level]);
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
