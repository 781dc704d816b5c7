/* A block is one allocation that the driver made. This file describes blocks, and indexes the
 * cached ones by size and by last use. The caller supplies the time and serialises access. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/ranges.h"
#include "base/table.h"
#include "base/units.h"

/* How memory was allocated. */
enum use {
    USE_PLAIN,
    USE_MOVABLE, /* plain to the program, but vramgov can spill it */
    USE_PITCHED,
    USE_MANAGED,
    USE_POOLS,
    USE_VIRTUAL,
    USE_ARRAYS,
    USE_GRAPHS,
    USE_LEAVING, /* freed in stream order, and not yet known to be gone */
    USE_HOST,    /* by malloc; never charged to a quota */
    USE_COUNT,
};

enum block_state {
    BLOCK_LIVE,
    BLOCK_SETTLING, /* freed, and waiting for queued work before it is cached */
    BLOCK_CACHED,
    BLOCK_EVICTING, /* out of the table, and on its way to the driver */
    BLOCK_RETAINED, /* a framework has let go of it, but a live graph may still use it */
};

/* How a block came to be cached. Only under the first two rules may it be reused. */
enum reuse_rule {
    RULE_FREED,       /* by the program */
    RULE_HANDED_OVER, /* by a framework, at vramgov's request */
    RULE_EVICT_ONLY,
    RULE_UNSETTLED, /* evict only, and queued work may still use the block */
};

/* What is known of a block. A copy stays meaningful after its record has gone. */
struct block_facts {
    void *owner; /* the back end's context; blocks never change owner */
    uint64_t address;
    uint64_t size;      /* what the driver was asked for; 0 if there is no block */
    uint64_t footprint; /* what that costs the device */
    uint64_t requested; /* what the present holder asked for */
    int device;
    enum use use;
    enum block_state state;
    enum reuse_rule rule; /* while cached */
    bool exported;        /* shared with another process or API, so never reused */
};

/* A block in the block table. */
struct block {
    struct table_entry entry; /* the key is the address */
    struct block_facts facts;
    uint64_t last_use;           /* a stamp that only grows */
    struct block *older, *newer; /* among the cached blocks, or among the retained ones */
    union {
        struct {
            struct block *next_alike, **link_in_bin; /* while cached */
        };
        struct interval in_use; /* while retained: when its tensors lived */
    };
};

/* Whether blocks of one size are worth caching. A request that follows a free of its size would
 * have been a cache hit, and earns one later free a place in the cache. So a loop is served from
 * its third round on, while an unloaded model leaves nothing behind. A zeroed struct is ready. */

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

/* Returns the places earned before this free took one. At 0 the block is not worth caching. */
static inline uint32_t demand_note_free(struct demand *demand, uint64_t now_ns) {
    if (now_ns > demand->asked_at_ns + DEMAND_MEMORY_NS)
        demand->earned_places = 0;
    if (now_ns > demand->freed_at_ns + DEMAND_MEMORY_NS)
        demand->unclaimed_frees = 0;
    demand->unclaimed_frees++;
    demand->freed_at_ns = now_ns;
    return demand->earned_places > 0 ? demand->earned_places-- : 0;
}

/* The index of cached blocks. */

struct lru {
    struct block *blocks; /* oldest first, unless `is_unsorted` */
    bool is_unsorted;
    struct table bins;
};

/* False if there is no host memory. */
bool lru_insert(struct lru *lru, struct block *block);
void lru_remove(struct lru *lru, struct block *block);

/* NULL if there is none. The others follow through `newer`. */
struct block *lru_oldest(struct lru *lru);

struct fit {
    const void *owner;
    uint64_t size, footprint;
};

/* Counts a request, and finds a block that holds it and has the same footprint, or NULL. The excess
 * of a larger block could not be reclaimed while the block is live, and might exhaust the card. */
struct block *lru_request(struct lru *lru, struct fit wanted, uint64_t now_ns);

/* As demand_note_free, for the block's size. */
uint32_t lru_note_free(struct lru *lru, const struct block_facts *block, uint64_t now_ns);

/* Call when an owner has gone, or its bins would stay for ever. */
void lru_drop_empty_bins(struct lru *lru);
