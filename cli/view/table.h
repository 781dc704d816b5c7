/* The table of status and top: a row for each device of each process. */
#pragma once

#include "cli/targets.h"
#include "cli/view/figures.h"

enum column {
    COLUMN_PID,
    COLUMN_NAME,
    COLUMN_DEVICE,
    COLUMN_LIVE,
    COLUMN_CACHED,
    COLUMN_SPILLED,
    COLUMN_PEAK,
    COLUMN_CEILING,
    COLUMN_LIMIT,
    COLUMN_IDLE,
    COLUMN_ADAPTER,
    COLUMN_COUNT,
};

enum {
    CELL_CAPACITY = 4 * SETTINGS_NAME_CAPACITY,
    TABLE_LINE_CAPACITY = 8192,
};

struct row {
    const struct process *process;
    const struct device_report *device; /* NULL if the process has none */
    char cells[COLUMN_COUNT][CELL_CAPACITY];
};

struct table {
    struct row *rows; /* the caller frees them */
    size_t count;
    int widths[COLUMN_COUNT]; /* 0 hides a column */
    int gap;
};

struct table table_make(const struct survey *survey, struct cards cards, struct targets targets);
int table_width(const struct table *table);

/* Narrows the gaps and cuts long names, which may not be enough. */
void table_squeeze(struct table *table, int width);
/* Also hides the columns that matter least. */
void table_force(struct table *table, int width);

/* NULL gives the heading. Lines are padded to the table's width. */
void table_line(const struct table *table, const struct row *row, char line[TABLE_LINE_CAPACITY]);

/* Processes number the same cards differently, so where there are several each gets a letter. */
struct units_text table_card_letter(struct cards cards, const struct card_use *card);
