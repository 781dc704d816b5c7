/* Whether blocks of one size are worth caching. Told the time; never reads a clock.
 *
 * A request that follows a free of its size would have been a cache hit. Each such request earns
 * one later free a place in the cache. So a loop is served from its third round on, while a model
 * that is unloaded leaves nothing behind. A zeroed struct has seen nothing. */
#pragma once

#include "policy/units.h"

/* A free or a request that is older than this says nothing about the next one. */
#define DEMAND_MEMORY_NS (5 * SECOND)

struct demand {
    uint32_t unclaimed_frees; /* that no request has followed yet */
    uint32_t earned_places;
    uint64_t freed_at_ns, asked_at_ns;
};

static inline void demand_note_request(struct demand *demand, uint64_t now_ns) {
    if (now_ns > demand->freed_at_ns + DEMAND_MEMORY_NS)
        demand->unclaimed_frees = demand->earned_places = 0;
    if (demand->unclaimed_frees == 0)
        return;
    demand->unclaimed_frees--;
    demand->earned_places++;
    demand->asked_at_ns = now_ns;
}

/* Returns how many places were left for this free, so 0 if it is unlikely to be asked for again. */
static inline uint32_t demand_note_free(struct demand *demand, uint64_t now_ns) {
    if (now_ns > demand->asked_at_ns + DEMAND_MEMORY_NS)
        demand->earned_places = 0;
    if (now_ns > demand->freed_at_ns + DEMAND_MEMORY_NS)
        demand->unclaimed_frees = 0;
    demand->unclaimed_frees++;
    demand->freed_at_ns = now_ns;
    return demand->earned_places > 0 ? demand->earned_places-- : 0;
}
