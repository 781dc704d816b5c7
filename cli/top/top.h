/* The parts of `top`. */
#pragma once

#include "cli/status/status.h"

/* graphs.c: recent history, bars and sparklines. */

enum {
    HISTORY_LENGTH = 120,
};

/* Live plus cached bytes on one device of one process, in the recent snapshots. */
struct series {
    struct id id;
    char device[sizeof((struct device_report *)NULL)->name];
    uint64_t bytes[HISTORY_LENGTH]; /* newest first; any may be UNKNOWN */
    size_t count;
};

struct history {
    struct series *series; /* the caller frees the array */
    size_t count;
};

/* Also forgets the processes that have ended. */
void history_record(struct history *history, const struct snapshot *snapshot);
/* NULL if the device has no history. */
const struct series *history_of(const struct history *history, const struct process *process,
                                const struct device_report *device);

/* Each kind of memory has its own glyph, so that colour is never needed. */
enum part {
    PART_LIVE,
    PART_CACHED,
    PART_SPILLED,
    PART_UNATTRIBUTED,
    PART_COUNT,
};

enum style {
    STYLE_PLAIN,
    STYLE_BOLD,
    STYLE_HEADING,
    STYLE_NOTE,
    STYLE_ALARM,
};

/* Empty under NO_COLOR. */
const char *style_sequence(enum style style);

/* These three append to a line of TABLE_LINE_CAPACITY. */

/* The whole width stands for `scale` bytes. A part that is UNKNOWN is left out. */
void graph_bar(char *line, int width, const uint64_t parts[PART_COUNT], uint64_t scale);
/* The newest value is on the right, and the largest has full height. `series` may be NULL. */
void graph_sparkline(char *line, int width, const struct series *series);
/* As many entries as fit. */
void graph_legend(char *line, int width);

/* screen.c: lays a snapshot out to fit the terminal, and draws it. */

struct scroll {
    int offset; /* in lines; screen_draw clamps it */
    int page;   /* in lines; screen_draw sets it */
};

void screen_draw(const struct snapshot *snapshot, const struct history *history,
                 struct scroll *scroll);

/* terminal.c: the full screen and the keyboard, restored whenever top ends or is suspended. */

enum event {
    EVENT_NONE, /* the deadline has passed, or the screen needs redrawing */
    EVENT_QUIT,
    EVENT_UP,
    EVENT_DOWN,
    EVENT_PAGE_UP,
    EVENT_PAGE_DOWN,
    EVENT_HOME,
    EVENT_END,
};

void terminal_enter(void);
/* If a fatal signal ended terminal_await, this raises it again once the terminal is restored. */
void terminal_restore(void);

/* The deadline is on the clock of os_now_ns. Ctrl-Z takes effect during this call. */
enum event terminal_await(uint64_t deadline_ns);
