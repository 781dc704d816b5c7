/* Writes and checks what blocks hold. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* The pattern is never zero, and depends on the seed and the offset. Returns the block. */
void *fill(void *block, size_t size, unsigned seed);
bool holds(const void *block, size_t size, unsigned seed);
bool is_zero(const void *block, size_t size);
bool is_aligned(const void *block, size_t alignment);

/* A filled block from malloc. */
void *filled(size_t size, unsigned seed);

/* Has this many filled blocks at once, up to 64, and then frees them. */
void use_blocks(size_t count, size_t size);
