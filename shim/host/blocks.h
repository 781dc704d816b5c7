/* The large blocks that vramgov serves. NULL always means "ask the next allocator", and nothing
 * here changes errno. `caller` is the code that called the hook. */
#pragma once

#include <stddef.h>

#include "policy/units.h"

#define BLOCKS_LEAST_BYTES (256 * KIB)
#define CALLER __builtin_return_address(0)

void *blocks_allocate(size_t size, size_t alignment, const void *caller);
void *blocks_allocate_zeroed(size_t size, const void *caller);

/* For a hook. A small request costs one comparison. */
#define BLOCKS_OFFER(size, alignment)                                                              \
    ((size) >= BLOCKS_LEAST_BYTES ? blocks_allocate(size, alignment, CALLER) : NULL)

/* These take a pointer that has a label. */

/* Moves pages, and copies nothing. A failure leaves the block as it was. */
void *blocks_resize(void *pointer, size_t size, const void *caller);
void blocks_free(void *pointer, const void *caller);
size_t blocks_usable_bytes(const void *pointer);
