/* The driver functions that need not pass the work gate. */
#pragma once

#include <stdbool.h>

/* Takes a name with or without the suffixes of a variant. */
bool harmless_includes(const char *symbol);
