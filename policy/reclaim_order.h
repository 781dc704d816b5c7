/* Who wants memory back. That decides how long queued GPU work may be waited for, and how much is
 * evicted in one go. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum urgency {
    URGENCY_BACKGROUND, /* the worker's timers, which give way to the program */
    URGENCY_IN_REQUEST, /* a hook, on the program's own time */
    URGENCY_ORDERED,    /* the operator, a neighbour or spill */
    URGENCY_NEEDED,     /* an allocation that would otherwise fail */
};

/* The one order in which memory is taken back, whoever asks.
 *
 * The caller measures each tier, asks for a step, carries it out, and repeats. Measuring anew is
 * what makes a tier that gives more or less than asked harmless. */

enum tier {
    TIER_OWN_CACHE,
    TIER_POOLS,
    TIER_FRAMEWORK,
    TIER_COUNT,
};

struct reclaim_order {
    uint64_t keep_bytes; /* stop once all rungs together hold no more than this */
    enum tier deepest;   /* how far this caller may safely go */
    unsigned position;   /* starts at 0 */
};

struct reclaim_step {
    enum tier tier;
    uint64_t bytes; /* UNLIMITED asks for everything */
};

uint64_t tiers_total(const uint64_t cached_bytes[TIER_COUNT]);

/* False when there is enough, or nothing is left to try. */
bool reclaim_order_next(struct reclaim_order *order, const uint64_t cached_bytes[TIER_COUNT],
                        struct reclaim_step *step);
