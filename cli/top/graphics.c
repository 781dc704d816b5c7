#include "cli/top/graphics.h"

#include <stdlib.h>
#include <string.h>

#include "cli/view/cells.h"
#include "cli/view/table.h"

static const struct look {
    const char *name, *unicode, *ascii, *colour;
} LOOKS[] = {
    [PART_LIVE] = {"live", "█", "#", "\033[32m"},
    [PART_CACHED] = {"cached", "▒", "+", "\033[33m"},
    [PART_SPILLED] = {"spilled", "░", "-", "\033[36m"},
    [PART_UNATTRIBUTED] = {"unattributed", "▚", "?", "\033[35m"},
    [PART_COUNT] = {"", "·", ".", "\033[2m"},
};

/* The first is for nothing at all. None is a full block, which would merge with the row above. */
static const char *const UNICODE_LEVELS[] = {"_", "▁", "▂", "▃", "▄", "▅", "▆", "▇"};
static const char *const ASCII_LEVELS[] = {"_", ".", ".", ":", ":", "=", "=", "#"};

static const char *if_coloured(const char *sequence) {
    const char *refusal = getenv("NO_COLOR");
    return refusal && refusal[0] != '\0' ? "" : sequence;
}

const char *graphics_tone(enum tone tone) {
    static const char *const SEQUENCES[] = {"\033[0m", "\033[1m", "\033[7m", "\033[2m", "\033[31m"};
    return if_coloured(SEQUENCES[tone]);
}

static void append_run(char *line, const struct look *look, int count) {
    if (count <= 0)
        return;
    text_append(line, TABLE_LINE_CAPACITY, "%s", if_coloured(look->colour));
    while (count-- > 0)
        text_append(line, TABLE_LINE_CAPACITY, "%s",
                    cells_have_unicode() ? look->unicode : look->ascii);
    text_append(line, TABLE_LINE_CAPACITY, "%s", graphics_tone(TONE_PLAIN));
}

/* To the nearest step, but something is never shown as nothing. */
static int steps_of(uint64_t bytes, uint64_t scale, int steps) {
    if (bytes == 0)
        return 0;
    int nearest = bytes >= scale ? steps : (int)((double)bytes / (double)scale * steps + 0.5);
    return nearest == 0 && steps > 0 ? 1 : nearest;
}

void graphics_bar(char *line, int width, const uint64_t parts[PART_COUNT], uint64_t scale) {
    uint64_t sum = 0;
    int drawn = 0;
    for (size_t i = 0; i < PART_COUNT; i++) {
        sum = add_sat(sum, parts[i] == UNKNOWN ? 0 : parts[i]);
        int end = steps_of(sum, scale, width);
        append_run(line, &LOOKS[i], end - drawn);
        drawn = end;
    }
    append_run(line, &LOOKS[PART_COUNT], width - drawn);
}

void graphics_sparkline(char *line, int width, const struct series *series) {
    const char *const *levels = cells_have_unicode() ? UNICODE_LEVELS : ASCII_LEVELS;
    size_t count = series ? min_u64(series->count, (uint64_t)width) : 0;
    uint64_t most = 0;
    for (size_t i = 0; i < count; i++)
        most = max_u64(most, series->bytes[i] == UNKNOWN ? 0 : series->bytes[i]);
    text_append(line, TABLE_LINE_CAPACITY, "%*s%s", width - (int)count, "",
                if_coloured("\033[34m"));
    while (count-- > 0) {
        uint64_t bytes = series->bytes[count];
        text_append(line, TABLE_LINE_CAPACITY, "%s",
                    bytes == UNKNOWN ? " "
                                     : levels[steps_of(bytes, most, COUNT_OF(ASCII_LEVELS) - 1)]);
    }
    text_append(line, TABLE_LINE_CAPACITY, "%s", graphics_tone(TONE_PLAIN));
}

void graphics_legend(char *line, int width) {
    for (const struct look *look = LOOKS; look < LOOKS + PART_COUNT; look++) {
        width -= (int)(strlen(look->name) + strlen("#  "));
        if (width < 0)
            return;
        append_run(line, look, 1);
        text_append(line, TABLE_LINE_CAPACITY, " %s ", look->name);
    }
}
