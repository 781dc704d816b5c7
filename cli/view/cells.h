/* Text as a terminal shows it: safe, and of a known width. */
#pragma once

#include "base/text.h"
#include "base/units.h"

/* Takes up the user's locale. Unless that is UTF-8, only ASCII is shown. */
void cells_start(void);
bool cells_have_unicode(void);

/* Appends any bytes, with what would not show as itself written as \x1b. */
void cells_append(char *buffer, size_t capacity, const char *text);

/* These take text that is safe already. Colour sequences in it have no width. */
int cells_width(const char *text);
/* Ends it with a mark if it had to be cut, which never makes it longer. */
void cells_cut(char *text, int width);

/* Short enough for a column: 1.5G, 200M and 0; 0s, 45s, 12m, 3h and 2d. */
struct units_text cells_size(uint64_t bytes, const char *if_unknown);
struct units_text cells_age(uint64_t ms);

/* Of stdout. False, with neither changed, if that is no terminal or has no size. */
bool cells_terminal_size(int *width, int *height);
