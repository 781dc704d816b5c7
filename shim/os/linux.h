/* What hooks need where a preloaded library's exports stand in front of all others. */
#pragma once

#include "shim/os/os.h"

/* The definition that code at `caller` would have reached if vramgov did not export `name`. */
void *os_shadowed_symbol(const char *name, const void *caller);

/* The same, looked up once and kept in `known`. */
static inline void *os_original(void *_Atomic *known, const char *name, const void *caller) {
    if (!*known)
        *known = os_shadowed_symbol(name, caller);
    return *known;
}

bool os_in_same_library(const void *a, const void *b);
