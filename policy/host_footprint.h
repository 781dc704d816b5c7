/* How much the host cache may hold without making the process bigger than it would be anyway.
 *
 * The need of a process is its resident memory less the cache. The cache may fill the gap between
 * the need now and the highest need so far, plus some headroom. So it gives way to growth of any
 * kind. A zeroed footprint is ready. The caller serialises access. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/units.h"

/* The least headroom. A cache of this size never has to give way. */
#define FOOTPRINT_FLOOR (4 * MIB)

struct footprint {
    uint64_t resident_bytes; /* as last measured, and estimated from there */
    uint64_t peak_need_bytes;
    uint64_t given_way_bytes; /* evicted for the footprint's sake, and not yet missed */
    uint64_t widened_bytes;   /* headroom above the floor */

    uint64_t watched_bytes; /* a mapping that the cache gave way to, until the estimate settles */
    uint64_t sparse_bytes;  /* the last of those that stayed unwritten */
    unsigned sparse_count;  /* how many in a row did */
};

/* Memory that was just mapped counts as resident, since the program is about to write to it. So a
 * measurement only raises the estimate, until the program frees a block and the estimate settles.
 */
void footprint_grow(struct footprint *footprint, uint64_t bytes);
void footprint_shrink(struct footprint *footprint, uint64_t bytes);
void footprint_measure(struct footprint *footprint, uint64_t resident_bytes, bool settles);

/* Grows the estimate for a mapping of the program's own. It does not once the cache has given way
 * in vain to mappings of about this size, as to a file that each request maps and hardly reads. */
void footprint_note_mapping(struct footprint *footprint, uint64_t bytes, uint64_t cached_bytes);

/* Raises the peak to a measured need. Widened headroom is used up first, so that it adds nothing to
 * a later, higher peak. */
void footprint_confirm(struct footprint *footprint, uint64_t need_bytes);

/* By how much the estimated need is above the peak. Only a measurement raises the peak, since new
 * memory may never be written. */
uint64_t footprint_unconfirmed(const struct footprint *footprint, uint64_t cached_bytes);

uint64_t footprint_allowance(const struct footprint *footprint, uint64_t cached_bytes);

/* Pages that are evicted and then faulted in again show that the headroom is too small for the
 * working set, and it widens. That goes quickly if they gave way to a miss, since the cache then
 * held pieces that fitted nothing. Other growth may have come only once. */
void footprint_note_giving_way(struct footprint *footprint, uint64_t bytes, bool is_for_miss);
void footprint_note_miss(struct footprint *footprint, uint64_t bytes, uint64_t max_live_bytes);

/* Forgets all but the resident memory. */
void footprint_restart(struct footprint *footprint);
