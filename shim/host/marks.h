/* Two bits for each page: whether one of vramgov's pointers lies in it, and whether the program has
 * changed how it is mapped. They take no lock, since every free in the process asks. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "policy/extents.h"

/* False if there is no memory for it. */
bool marks_set(const void *pointer);
void marks_clear(const void *pointer);
bool marks_has(const void *pointer);
size_t marks_count(void);

/* Any address will do. A bit that is left from other memory only keeps one block from the cache. */
void marks_set_altered(const void *address);
/* Whether any of these pages was altered. Clears their bits. */
bool marks_take_altered(struct extent pages);
