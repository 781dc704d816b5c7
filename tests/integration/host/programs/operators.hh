// All 20 forms of new and delete, in matching pairs.
#pragma once

#include <initializer_list>
#include <new>

extern "C" {
#include "tests/integration/host/programs/scenario.h"
}

constexpr std::align_val_t WIDE{8192};
const std::nothrow_t &QUIET = std::nothrow;

struct Pair {
    void *(*make)(size_t size);
    void (*unmake)(void *block, size_t size);
    size_t alignment;
    bool throws;
};

#define PAIR(make, unmake, alignment, throws)                                                      \
    Pair {                                                                                         \
        [](size_t size) { return operator make; },                                                 \
            [](void *block, [[maybe_unused]] size_t size) { operator unmake; }, alignment, throws  \
    }

#define PAIRS(new, delete)                                                                         \
    PAIR(new (size), delete (block), 16, true), PAIR(new (size), delete (block, size), 16, true),  \
        PAIR(new (size, QUIET), delete (block, QUIET), 16, false),                                 \
        PAIR(new (size, WIDE), delete (block, WIDE), size_t(WIDE), true),                          \
        PAIR(new (size, WIDE), delete (block, size, WIDE), size_t(WIDE), true),                    \
        PAIR(new (size, WIDE, QUIET), delete (block, WIDE, QUIET), size_t(WIDE), false)

const Pair FORMS[] = {PAIRS(new, delete), PAIRS(new[], delete[])};
