/* Keeps the cache's footprint up to date with the kernel's figure, so that the cache gives way to
 * memory that vramgov does not serve: the small heap, mappings, stacks and pages touched late.
 * While the cache is small, none of these makes a system call. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The program has asked the next allocator for about this much. */
void growth_note_requests(uint64_t bytes);
/* The program is about to map this much that it can write to, or to unmap this much. */
void growth_note_mapping(uint64_t bytes);
void growth_note_unmapping(uint64_t bytes);
/* vramgov has mapped this much for a block. `is_miss` as in cache.h. */
void growth_note_block(uint64_t bytes, bool is_miss);
/* Before a block stops being live, which is when the need is highest. */
void growth_note_peak(uint64_t freed_bytes);

/* For the worker, which finds the growth that passes no hook. Returns when to call again. */
uint64_t growth_tend(void);
