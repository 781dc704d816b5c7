/* Prose that fits 80 columns. */
#pragma once

/* Prints one paragraph and ends its line. The cursor is at `column`, where later lines start too.
 */
void wrap_print(const char *text, int column);
