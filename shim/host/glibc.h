/* What vramgov knows of glibc's own allocator, whichever one is beneath it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "policy/extents.h"

/* glibc never moves its threshold past this. A larger block is fresh and unmapped when freed,
 * unless a heap happens to have the room, and programs have come to count on that. */
#define GLIBC_MAPPED_BYTES (32 * MIB)

/* Stands right before a pointer. */
struct chunk {
    size_t bytes_before; /* from the start of the mapping */
    size_t size_and_flags;
};

/* These two call the loader, and are for the start, while the heap is still empty. */

/* Learns the header from a chunk of glibc's own. False if it is of no known form. */
bool glibc_learn_form(void);
void glibc_steady_heaps(void);

/* Makes `chunk` the header of `mapping`, which it lies in. */
void glibc_write_chunk(struct chunk *chunk, struct extent mapping);
struct extent glibc_read_chunk(const struct chunk *chunk);

/* Bytes at the end of a mapping that glibc takes to hold no data. */
size_t glibc_dead_bytes(void);
