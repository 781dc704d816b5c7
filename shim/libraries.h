/* Notices that libraries have been loaded, without asking the loader at every allocation. */
#pragma once

#include <stdbool.h>

/* The program has called dlsym, which is how new code is nearly always reached. Safe before
 * constructors have run. */
void libraries_note_lookup(void);

/* True at the first call, and then once for each change. Where lookups are noted, a library that
 * is followed by none is noticed within 64 calls. */
bool libraries_have_changed(bool are_lookups_noted);
