/* What is worth saying under a row of the table, and has no column. */
#pragma once

#include "cli/view/table.h"

enum {
    MAX_NOTES = 12,
    NOTE_CAPACITY = 5 * REPORT_NOTE_CAPACITY,
};

struct notes {
    char lines[MAX_NOTES][NOTE_CAPACITY]; /* safe to show */
    size_t count;
    int width;
};

/* Notes share a line as far as `width` allows. One that is longer than that is not broken. */
void notes_write(struct notes *notes, const struct survey *survey, const struct row *row,
                 int width);
