/* Where the pages of a block come from, and where they go: the cache or the kernel. */
#pragma once

#include "policy/extents.h"

struct supply {
    struct extent extent; /* empty after a failure */
    bool is_used;         /* at least in part, and so not zero */
};

/* Cached pages that fit, if this size may have used ones. */
struct supply supply_from_cache(uint64_t length);
/* Otherwise. It may still build on a cached run. */
struct supply supply_from_kernel(uint64_t length);
/* Nothing but fresh pages. */
struct supply supply_fresh(uint64_t length);

/* Makes a block of used pages ready for its new owner. */
void supply_lend(struct extent block, bool is_zeroed);

/* Keeps the contents. A failure leaves `block` as it was. */
struct extent supply_extend(struct extent block, uint64_t length);

/* These take pages that the program has done with, and return how many bytes count as work. */
uint64_t supply_return_block(struct extent block, const void *caller);
uint64_t supply_return_tail(struct extent tail, struct extent block, const void *caller);

/* RAM, or the cgroup's limit. Until it is known, little stays out of the kernel's reach. */
void supply_set_memory_size(uint64_t bytes);
