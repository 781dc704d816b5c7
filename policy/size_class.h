/* Sorts sizes onto shelves: 32 for each power of two, so that a shelf spans at most 3%. */
#pragma once

#include <stdint.h>

enum {
    SIZE_CLASS_BITS = 5,
    SIZE_CLASS_COUNT = (65 - SIZE_CLASS_BITS) << SIZE_CLASS_BITS,
};

/* Grows with the size, by one at a time. */
static inline unsigned size_class_of(uint64_t size) {
    if (size < (1U << SIZE_CLASS_BITS))
        return (unsigned)size;
    unsigned dropped_bits = 63 - (unsigned)__builtin_clzll(size) - SIZE_CLASS_BITS;
    return (dropped_bits << SIZE_CLASS_BITS) + (unsigned)(size >> dropped_bits);
}
