#pragma once

#include <stdlib.h>

#include "cli/complain.h"

/* Zeroed, and never NULL: without memory the command ends. */
static inline void *heap_array(size_t count, size_t item_size) {
    void *items = calloc(count ? count : 1, item_size);
    if (!items)
        exit(complain("out of memory"));
    return items;
}
