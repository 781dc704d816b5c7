#include "policy/ladder.h"

#include "policy/units.h"

/* What a framework lets go of lands in the own cache or in a pool, which is why those come round
 * again. The own cache drops the oldest of it and keeps the rest. */
static const enum rung ORDER[] = {RUNG_OWN_CACHE, RUNG_DRIVER_POOLS, RUNG_FRAMEWORK, RUNG_OWN_CACHE,
                                  RUNG_DRIVER_POOLS};

uint64_t ladder_total(const uint64_t cached_bytes[RUNG_COUNT]) {
    uint64_t total = 0;
    for (int rung = 0; rung < RUNG_COUNT; rung++)
        total += cached_bytes[rung];
    return total;
}

/* Emptying asks even a rung that reports nothing: a framework's figure is an estimate. */
static uint64_t wanted_from(const struct ladder *ladder, const uint64_t cached_bytes[RUNG_COUNT],
                            enum rung rung) {
    if (ladder->keep_bytes == 0)
        return UNLIMITED;
    uint64_t total = ladder_total(cached_bytes);
    uint64_t excess = total > ladder->keep_bytes ? total - ladder->keep_bytes : 0;
    return excess < cached_bytes[rung] ? excess : cached_bytes[rung];
}

bool ladder_next(struct ladder *ladder, const uint64_t cached_bytes[RUNG_COUNT],
                 struct ladder_step *step) {
    while (ladder->position < COUNT_OF(ORDER)) {
        enum rung rung = ORDER[ladder->position++];
        if (rung > ladder->deepest)
            return false;
        *step = (struct ladder_step){rung, wanted_from(ladder, cached_bytes, rung)};
        if (step->bytes > 0)
            return true;
    }
    return false;
}
