/* The allocator's functions, as a plug-in sees them. */
#pragma once

#include <stddef.h>

struct plugin {
    void *(*memalign)(size_t alignment, size_t size);
    void *(*realloc)(void *block, size_t size);
    size_t (*usable_size)(void *block);
    void (*free)(void *block);
};
