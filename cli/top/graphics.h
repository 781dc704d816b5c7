/* Bars and sparklines, appended to a line of TABLE_LINE_CAPACITY. Each kind of memory has its own
 * glyph, so that colour is never needed. */
#pragma once

#include "cli/top/history.h"

enum part {
    PART_LIVE,
    PART_CACHED,
    PART_SPILLED,
    PART_UNATTRIBUTED,
    PART_COUNT,
};

enum tone {
    TONE_PLAIN,
    TONE_BOLD,
    TONE_HEADING,
    TONE_NOTE,
    TONE_ALARM,
};

/* Empty under NO_COLOR. */
const char *graphics_tone(enum tone tone);

/* The whole width stands for `scale` bytes. A part that is UNKNOWN is left out. */
void graphics_bar(char *line, int width, const uint64_t parts[PART_COUNT], uint64_t scale);
/* The latest is on the right, and full height is the most that is shown. `series` may be NULL. */
void graphics_sparkline(char *line, int width, const struct series *series);
/* As much of it as fits. */
void graphics_legend(char *line, int width);
