#include <inttypes.h>
#include <langinfo.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>
#include <wchar.h>

#include "cli/status/status.h"

void display_start(void) {
    setlocale(LC_CTYPE, "");
}

bool display_has_unicode(void) {
    return strcmp(nl_langinfo(CODESET), "UTF-8") == 0;
}

struct glyph {
    size_t length;
    int width; /* negative if the character cannot be shown */
};

static struct glyph glyph_at(const char *text) {
    size_t length = text_printable_length(text);
    wchar_t code;
    if (length == 1)
        return (struct glyph){1, 1};
    if (length == 0 || !display_has_unicode() || mbtowc(&code, text, length) <= 0 ||
        text_sets_direction(text) || wcwidth(code) < 0)
        return (struct glyph){1, -1};
    return (struct glyph){length, wcwidth(code)};
}

void display_append(char *buffer, size_t capacity, const char *text) {
    while (*text != '\0' && strlen(buffer) + sizeof "\\x00" <= capacity) {
        struct glyph glyph = glyph_at(text);
        if (glyph.width < 0)
            text_append(buffer, capacity, "\\x%02x", (unsigned char)*text);
        else
            text_append(buffer, capacity, "%.*s", (int)glyph.length, text);
        text += glyph.length;
    }
}

static struct glyph glyph_or_colour_at(const char *text) {
    const char *end = *text == '\033' ? strchr(text, 'm') : NULL;
    return end ? (struct glyph){(size_t)(end + 1 - text), 0} : glyph_at(text);
}

int display_width(const char *text) {
    int width = 0;
    for (struct glyph glyph; *text != '\0'; text += glyph.length)
        width += abs((glyph = glyph_or_colour_at(text)).width);
    return width;
}

void display_truncate(char *text, int width) {
    if (display_width(text) <= width)
        return;
    for (struct glyph glyph; (width -= abs((glyph = glyph_or_colour_at(text)).width)) > 0;)
        text += glyph.length;
    memcpy(text, "~", sizeof "~");
}

struct units_text display_size(uint64_t bytes, const char *if_unknown) {
    struct units_text out = {""};
    if (bytes == UNKNOWN) {
        text_append(out.text, sizeof out.text, "%s", if_unknown);
        return out;
    }
    const char *unit = bytes == 0 ? "" : "BKMGTPE";
    double value = (double)bytes;
    for (; value >= 1023.5; unit++)
        value /= 1024;
    unsigned tenths = (unsigned)(10 * value + 0.5);
    if (tenths >= 1000 || tenths % 10 == 0)
        text_append(out.text, sizeof out.text, "%.0f%.1s", value, unit);
    else
        text_append(out.text, sizeof out.text, "%u.%u%.1s", tenths / 10, tenths % 10, unit);
    return out;
}

struct units_text display_age(uint64_t ms) {
    static const struct {
        uint64_t seconds;
        char letter;
    } UNITS[] = {{86400, 'd'}, {3600, 'h'}, {60, 'm'}, {1, 's'}};
    if (ms == UNKNOWN)
        return (struct units_text){"-"};
    size_t i = 0;
    while (i + 1 < COUNT_OF(UNITS) && ms / 1000 < 2 * UNITS[i].seconds)
        i++;
    struct units_text out = {""};
    text_append(out.text, sizeof out.text, "%" PRIu64 "%c", ms / 1000 / UNITS[i].seconds,
                UNITS[i].letter);
    return out;
}

bool display_terminal_size(int *width, int *height) {
    struct winsize size;
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_col == 0 || size.ws_row == 0)
        return false;
    *width = size.ws_col;
    *height = size.ws_row;
    return true;
}
