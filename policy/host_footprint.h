/* How much the host cache may hold without raising the process's peak memory.
 *
 * A process's need is its resident memory less the cache. The cache may fill the gap between the
 * current need and the peak need, plus some headroom, so it shrinks when anything else grows. A
 * zeroed footprint is ready. The caller serialises access. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/units.h"

/* The minimum headroom. A cache of this size never has to shrink. */
#define FOOTPRINT_FLOOR (4 * MIB)

struct footprint {
    uint64_t resident_bytes; /* as last measured, and estimated from there */
    uint64_t peak_need_bytes;
    uint64_t given_way_bytes; /* evicted to hold the peak, and not yet faulted in again */
    uint64_t widened_bytes;   /* headroom above the floor */

    uint64_t watched_bytes; /* a mapping that caused an eviction, until the estimate settles */
    uint64_t sparse_bytes;  /* the size of the last such mapping */
    unsigned sparse_count;  /* how many such mappings in a row stayed unwritten */
};

/* Newly mapped memory counts as resident, since the program is about to write to it. So a
 * measurement only raises the estimate. With `settles`, which is set once the program has freed a
 * block, the measurement replaces the estimate. */
void footprint_grow(struct footprint *footprint, uint64_t bytes);
void footprint_shrink(struct footprint *footprint, uint64_t bytes);
void footprint_measure(struct footprint *footprint, uint64_t resident_bytes, bool settles);

/* Grows the estimate for a mapping that the program made itself, unless recent mappings of about
 * this size stayed unwritten, as does a file that each request maps and hardly reads. */
void footprint_note_mapping(struct footprint *footprint, uint64_t bytes, uint64_t cached_bytes);

/* Raises the peak to a measured need. `widened_bytes` falls by as much as the peak rises, so that
 * headroom which an earlier working set needed is not added to the higher peak. */
void footprint_confirm(struct footprint *footprint, uint64_t need_bytes);

/* By how much the estimated need is above the peak. Only a measurement raises the peak, since new
 * memory may never be written. */
uint64_t footprint_unconfirmed(const struct footprint *footprint, uint64_t cached_bytes);

uint64_t footprint_allowance(const struct footprint *footprint, uint64_t cached_bytes);

/* If evicted pages are faulted in again, the headroom is too small for the working set, and widens.
 * It widens quickly after an eviction for a cache miss, which shows that the cached pieces fitted
 * no request. It widens slowly after other growth, which may not recur. */
void footprint_note_giving_way(struct footprint *footprint, uint64_t bytes, bool is_for_miss);
void footprint_note_miss(struct footprint *footprint, uint64_t bytes, uint64_t max_live_bytes);

/* Forgets all but the resident memory. */
void footprint_restart(struct footprint *footprint);
