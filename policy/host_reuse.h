/* Which host requests may be given cached pages, judging by the blocks that were freed before.
 *
 * Cached pages are resident even if their new owner never writes to them, whereas fresh pages cost
 * nothing until then. glibc reuses pages for sizes up to the largest block that was freed, but
 * never for 32 MiB or more. vramgov does about the same below that size. Above it, vramgov reuses
 * pages only for sizes whose recent blocks were dense, that is, written in full.
 *
 * A zeroed history is ready. Threads may share it, since a race only delays a verdict. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/units.h"

/* glibc never moves its mmap threshold past this. */
#define REUSE_GIANT_BYTES (32 * MIB)

struct reuse_history {
    _Atomic uint64_t largest_freed_bytes; /* of the blocks that are not giant */
    /* For each power of two: above 0 after dense blocks, and below 0 after a sparse one. */
    _Atomic int8_t density[64];
};

enum reuse_verdict {
    REUSE_UNTRIED, /* no block of a similar size has been freed */
    REUSE_ALLOWED,
    REUSE_SPARSE, /* the block will probably stay mostly unwritten */
};

enum reuse_verdict reuse_judge(const struct reuse_history *history, uint64_t bytes);

/* For a block that is not giant. True if it is the largest so far. */
bool reuse_note_free(struct reuse_history *history, uint64_t bytes);
void reuse_note_giant_free(struct reuse_history *history, uint64_t bytes, bool was_dense);
