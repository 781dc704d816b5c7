/* VRAMGOV_MODE=observe: what vramgov would have done, and the limit that it suggests. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The program has just been given memory, by the driver or from a cache. `is_request` is false if
 * the same request will be reported again by its framework. */
void observer_note_allocation(int device, bool is_request);

/* Both take all caches together. */
void observer_note_cached(uint64_t bytes);
void observer_note_idle(uint64_t cached_bytes);

void observer_report(void);
