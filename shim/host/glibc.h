/* What vramgov knows of glibc's own allocator, whichever one is beneath it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "policy/extents.h"

/* Stands right before a pointer. */
struct chunk {
    size_t bytes_before; /* from the start of the mapping */
    size_t size_and_flags;
};

/* These two call the loader, and are for the start, while the heap is still empty. */

/* Whether requests to `allocate` end in glibc's allocator, directly or through a wrapper. */
bool glibc_serves(void *(*allocate)(size_t), void (*release)(void *));
/* Learns the header from a chunk of glibc's own. False if it is of no known form. */
bool glibc_learn_form(void);

/* glibc trims a heap at twice the largest mapped chunk that it has freed. This shows it a free that
 * went to vramgov, or it would shrink and grow its heaps more often than in the bare program.
 * Unlike mallopt, it overrides nobody's tuning. */
void glibc_note_free(size_t size);

/* A block from the free memory of glibc's heaps, or NULL unless that is resident already. */
void *glibc_take_resident(size_t size, size_t alignment);

/* Makes `chunk` the header of `mapping`, which it lies in. */
void glibc_write_chunk(struct chunk *chunk, struct extent mapping);
struct extent glibc_read_chunk(const struct chunk *chunk);

/* Bytes at the end of a mapping that glibc takes to hold no data. */
size_t glibc_dead_bytes(void);
