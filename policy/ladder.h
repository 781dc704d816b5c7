/* The one order in which memory is taken back, whoever asks.
 *
 * The caller measures each rung, asks for a step, carries it out, and repeats. Measuring anew is
 * what makes a rung that gives more or less than asked harmless. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum rung {
    RUNG_OWN_CACHE,
    RUNG_DRIVER_POOLS,
    RUNG_FRAMEWORK,
    RUNG_COUNT,
};

struct ladder {
    uint64_t keep_bytes; /* stop once all rungs together hold no more than this */
    enum rung deepest;   /* how far this caller may safely go */
    unsigned position;   /* starts at 0 */
};

struct ladder_step {
    enum rung rung;
    uint64_t bytes; /* UNLIMITED asks for everything */
};

uint64_t ladder_total(const uint64_t cached_bytes[RUNG_COUNT]);

/* False when there is enough, or nothing is left to try. */
bool ladder_next(struct ladder *ladder, const uint64_t cached_bytes[RUNG_COUNT],
                 struct ladder_step *step);
