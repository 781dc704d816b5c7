/* Cached blocks, in order of last use and by size. The caller serialises access. */
#pragma once

#include "policy/block.h"

struct lru {
    struct block *oldest;
    struct shelf *shelves;
};

/* False if there was no host memory for the books. */
bool lru_insert(struct lru *lru, struct block *block);
void lru_remove(struct lru *lru, struct block *block);

/* A block of `owner` that holds `size` with at most an eighth (and 32 MiB) to spare, or NULL. */
struct block *lru_find_fit(const struct lru *lru, const void *owner, uint64_t size);

/* Frees the index of an owner that has no cached block left. */
void lru_forget_owner(struct lru *lru, const void *owner);
