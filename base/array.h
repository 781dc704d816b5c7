/* Growable arrays. */
#pragma once

#include <stddef.h>
#include <stdlib.h>

/* Returns the array with room for one more item, reallocated if need be. NULL, with nothing
 * changed, if there is no host memory. */
static inline void *array_with_room(void *items, size_t item_size, size_t count, size_t *capacity) {
    if (count < *capacity)
        return items;
    size_t larger = *capacity ? 2 * *capacity : 64;
    items = realloc(items, larger * item_size);
    if (items)
        *capacity = larger;
    return items;
}
