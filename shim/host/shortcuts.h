/* The large requests that glibc serves better than vramgov could. Each thread judges for itself. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Scratch buffers that come and go too fast to be filled. The cache's lock would show in their
 * cost, and glibc reuses them with no shared lock. */
void shortcuts_note_reuse(size_t size);
void shortcuts_note_free(void);
bool shortcuts_is_scratch(size_t size);

/* Memory that small blocks have left resident in glibc's heaps, or NULL. New pages beside it would
 * make the process bigger than the bare program. */
void *shortcuts_take_from_heap(size_t size, size_t alignment);
