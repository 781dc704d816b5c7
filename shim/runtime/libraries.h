/* Notices that libraries have been loaded, without asking the loader at every allocation. */
#pragma once

#include <stdbool.h>

/* Has the next call ask. Safe before constructors have run. */
void libraries_suspect_change(void);

/* True at the first call, and then once for each change. Where the program's calls of dlsym raise
 * suspicion, the loader is otherwise asked at a thread's first 64 calls, and then at one in 64. */
bool libraries_have_changed(bool are_lookups_noted);
