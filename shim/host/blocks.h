/* The large blocks that vramgov serves. NULL always means "ask the next allocator", and nothing
 * here changes errno. `caller` is the code that called the hook. */
#pragma once

#include <stddef.h>

#include "shim/host/sieve.h"

#define BLOCKS_LEAST_BYTES SIEVE_BYTES
#define CALLER __builtin_return_address(0)

/* These two take any request that the sieve has caught. */
void *blocks_allocate(size_t size, size_t alignment, const void *caller);
void *blocks_allocate_zeroed(size_t size, const void *caller);
/* For one that is left to the next allocator. */
void blocks_pass_on(size_t size);

/* For a hook. */
#define BLOCKS_OFFER(size, alignment)                                                              \
    (sieve_catches(size) ? blocks_allocate(size, alignment, CALLER) : NULL)

/* These take a pointer that has a label. */

/* Makes no more resident than the new size needs. A failure leaves the block as it was. */
void *blocks_resize(void *pointer, size_t size, const void *caller);
void blocks_free(void *pointer, const void *caller);
size_t blocks_usable_bytes(const void *pointer);
