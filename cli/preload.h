/* The list of preloaded libraries. A list may be NULL. */
#pragma once

#include <stdbool.h>

/* The first entry that is one of vramgov's libraries, or NULL. */
const char *preload_find_vramgov(const char *list);
bool preload_has_host_library(const char *list);

/* The list with `library` in its right place, and with no other copy of vramgov. */
const char *preload_with(const char *list, const char *library);
