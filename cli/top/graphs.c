#include <stdlib.h>
#include <string.h>

#include "cli/strings.h"
#include "cli/top/top.h"

const struct series *history_of(const struct history *history, const struct process *process,
                                const struct device_report *device) {
    for (size_t i = 0; device && i < history->count; i++)
        if (id_equals(history->series[i].id, process->id) &&
            strcmp(history->series[i].device, device->name) == 0)
            return &history->series[i];
    return NULL;
}

static struct series extended(const struct history *history, const struct process *process,
                              const struct device_report *device) {
    struct series series = {process->id, .count = 1};
    memcpy(series.device, device->name, sizeof series.device);
    series.bytes[0] = process->response == RESPONSE_MISSING
                          ? UNKNOWN
                          : add_sat(device->live_bytes, device->cached_bytes);
    const struct series *past = history_of(history, process, device);
    for (; past && series.count <= past->count && series.count < HISTORY_LENGTH; series.count++)
        series.bytes[series.count] = past->bytes[series.count - 1];
    return series;
}

void history_record(struct history *history, const struct snapshot *snapshot) {
    struct history next = {xcalloc(snapshot_device_count(snapshot), sizeof *next.series)};
    for (size_t i = 0; i < snapshot->count; i++) {
        const struct process *process = &snapshot->processes[i];
        for (size_t j = 0; j < process->report->device_count; j++)
            next.series[next.count++] = extended(history, process, &process->report->devices[j]);
    }
    free(history->series);
    *history = next;
}

static const struct appearance {
    const char *name, *unicode, *ascii, *colour;
} APPEARANCES[] = {
    [PART_LIVE] = {"live", "█", "#", "\033[32m"},
    [PART_CACHED] = {"cached", "▒", "+", "\033[33m"},
    [PART_SPILLED] = {"spilled", "░", "-", "\033[36m"},
    [PART_UNATTRIBUTED] = {"unattributed", "▚", "?", "\033[35m"},
    [PART_COUNT] = {"", "·", ".", "\033[2m"},
};

/* Level 0 is for no bytes. No level is a full block, which would merge with the row above. */
static const char *const UNICODE_LEVELS[] = {"_", "▁", "▂", "▃", "▄", "▅", "▆", "▇"};
static const char *const ASCII_LEVELS[] = {"_", ".", ".", ":", ":", "=", "=", "#"};

static const char *if_coloured(const char *sequence) {
    const char *refusal = getenv("NO_COLOR");
    return refusal && refusal[0] != '\0' ? "" : sequence;
}

const char *style_sequence(enum style style) {
    static const char *const SEQUENCES[] = {"\033[0m", "\033[1m", "\033[7m", "\033[2m", "\033[31m"};
    return if_coloured(SEQUENCES[style]);
}

static void append_run(char *line, const struct appearance *appearance, int count) {
    if (count <= 0)
        return;
    text_append(line, TABLE_LINE_CAPACITY, "%s", if_coloured(appearance->colour));
    while (count-- > 0)
        text_append(line, TABLE_LINE_CAPACITY, "%s",
                    display_has_unicode() ? appearance->unicode : appearance->ascii);
    text_append(line, TABLE_LINE_CAPACITY, "%s", style_sequence(STYLE_PLAIN));
}

/* Rounds to the nearest step, but never rounds a nonzero amount to 0. */
static int steps_of(uint64_t bytes, uint64_t scale, int steps) {
    if (bytes == 0)
        return 0;
    int nearest = bytes >= scale ? steps : (int)((double)bytes / (double)scale * steps + 0.5);
    return nearest == 0 && steps > 0 ? 1 : nearest;
}

void graph_bar(char *line, int width, const uint64_t parts[PART_COUNT], uint64_t scale) {
    uint64_t sum = 0;
    int drawn = 0;
    for (size_t i = 0; i < PART_COUNT; i++) {
        sum = add_sat(sum, parts[i] == UNKNOWN ? 0 : parts[i]);
        int end = steps_of(sum, scale, width);
        append_run(line, &APPEARANCES[i], end - drawn);
        drawn = end;
    }
    append_run(line, &APPEARANCES[PART_COUNT], width - drawn);
}

void graph_sparkline(char *line, int width, const struct series *series) {
    const char *const *levels = display_has_unicode() ? UNICODE_LEVELS : ASCII_LEVELS;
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
    text_append(line, TABLE_LINE_CAPACITY, "%s", style_sequence(STYLE_PLAIN));
}

void graph_legend(char *line, int width) {
    for (const struct appearance *appearance = APPEARANCES; appearance < APPEARANCES + PART_COUNT;
         appearance++) {
        width -= (int)(strlen(appearance->name) + strlen("#  "));
        if (width < 0)
            return;
        append_run(line, appearance, 1);
        text_append(line, TABLE_LINE_CAPACITY, " %s ", appearance->name);
    }
}
