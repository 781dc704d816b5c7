/* Cached blocks, in order of last use and by size. The caller serialises access. */
#pragma once

#include "policy/block.h"
#include "policy/demand.h"

struct lru {
    struct block *blocks; /* oldest first, unless `is_unsorted` */
    bool is_unsorted;
    struct table shelves;
};

/* False if there was no host memory for the books. */
bool lru_insert(struct lru *lru, struct block *block);
void lru_remove(struct lru *lru, struct block *block);

/* NULL if there is none. The others follow through `newer`. */
struct block *lru_oldest(struct lru *lru);

struct fit {
    const void *owner;
    uint64_t size, footprint;
};

/* Notes a request. Gives a block that holds it and costs the device no more than a new one would,
 * or NULL. Anything larger could not be had back while it is live, and might run the card out. */
struct block *lru_request(struct lru *lru, struct fit wanted, uint64_t now_ns);

/* As demand_note_free, for the block's size. */
uint32_t lru_note_free(struct lru *lru, const struct block_facts *block, uint64_t now_ns);

/* For when an owner has gone, whose part of the index would otherwise stay. */
void lru_drop_empty_shelves(struct lru *lru);
