/* Lays a survey out to fit the terminal, and draws it. */
#pragma once

#include "cli/top/history.h"

struct scroll {
    int offset; /* in lines; drawing brings it within bounds */
    int page;   /* drawing sets it */
};

void screen_draw(const struct survey *survey, const struct history *history, struct scroll *scroll);
