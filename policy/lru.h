/* Cached blocks, in order of last use and by size. The caller serialises access. */
#pragma once

#include "policy/block.h"

struct lru {
    struct block *oldest;
    struct table shelves;
};

/* False if there was no host memory for the books. */
bool lru_insert(struct lru *lru, struct block *block);
void lru_remove(struct lru *lru, struct block *block);

struct fit {
    const void *owner;
    uint64_t size;
    enum block_terms worst_terms; /* in the order of the enum */
};

/* A block that holds the size with at most an eighth (and 32 MiB) to spare, or NULL. */
struct block *lru_find_fit(const struct lru *lru, struct fit wanted);

/* For when an owner has gone, whose part of the index would otherwise stay. */
void lru_drop_empty_shelves(struct lru *lru);
