/* A bit for each page in which one of vramgov's pointers lies. It takes no lock, since every free
 * in the process asks. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* False if there is no memory for it. */
bool marks_set(const void *pointer);
void marks_clear(const void *pointer);
bool marks_has(const void *pointer);
size_t marks_count(void);
