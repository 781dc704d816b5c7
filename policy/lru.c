#include "policy/lru.h"

#include <stdlib.h>
#include <utlist.h>

#include "policy/units.h"

/* Slack cannot be had back while the block is live. Past this, a driver call is the better buy. */
#define MOST_SLACK (32 * MIB)

enum {
    /* 32 shelves for each power of two: the allowed slack then spans nine at most. */
    SHELF_BITS = 5,
    /* Bounds the cost of a lookup. Giving up early costs one driver call. */
    MOST_CANDIDATES_PER_SHELF = 16,
};

struct shelf_key {
    uint64_t owner;
    uint64_t size_class;
};

/* Blocks of one owner and nearly one size, latest first. An empty shelf stays, so that a
 * repeating workload allocates no host memory. */
struct shelf {
    struct shelf_key key;
    struct block *blocks;
    UT_hash_handle hh;
};

/* Grows with the size, by one at a time. */
static uint64_t size_class(uint64_t size) {
    if (size < (1U << SHELF_BITS))
        return size;
    unsigned dropped_bits = 63 - (unsigned)__builtin_clzll(size) - SHELF_BITS;
    return ((uint64_t)dropped_bits << SHELF_BITS) + (size >> dropped_bits);
}

static struct shelf *find_shelf(const struct lru *lru, const void *owner, uint64_t rank) {
    struct shelf_key key = {(uintptr_t)owner, rank};
    struct shelf *shelf;
    /* NOLINTNEXTLINE(clang-analyzer-*): it takes the bytes of a struct for uninitialised */
    HASH_FIND(hh, lru->shelves, &key, sizeof key, shelf);
    return shelf;
}

static struct shelf *shelf_for(struct lru *lru, const struct block *block) {
    struct shelf *shelf = find_shelf(lru, block->owner, size_class(block->size));
    if (shelf)
        return shelf;
    shelf = calloc(1, sizeof *shelf);
    if (!shelf)
        return NULL;
    shelf->key = (struct shelf_key){(uintptr_t)block->owner, size_class(block->size)};
    HASH_ADD(hh, lru->shelves, key, sizeof shelf->key, shelf);
    if (shelf->hh.tbl)
        return shelf;
    free(shelf);
    return NULL;
}

/* Nearly always the newest block: only a framework hands over blocks that it last used earlier. */
static struct block *newest_not_after(const struct lru *lru, uint64_t last_use) {
    if (!lru->oldest || lru->oldest->last_use > last_use)
        return NULL;
    struct block *block = lru->oldest->older; /* utlist keeps the tail here */
    while (block->last_use > last_use)
        block = block->older;
    return block;
}

bool lru_insert(struct lru *lru, struct block *block) {
    struct shelf *shelf = shelf_for(lru, block);
    if (!shelf)
        return false;
    DL_PREPEND2(shelf->blocks, block, previous_alike, next_alike);
    struct block *predecessor = newest_not_after(lru, block->last_use);
    DL_APPEND_ELEM2(lru->oldest, predecessor, block, older, newer);
    return true;
}

void lru_remove(struct lru *lru, struct block *block) {
    struct shelf *shelf = find_shelf(lru, block->owner, size_class(block->size));
    DL_DELETE2(shelf->blocks, block, previous_alike, next_alike);
    DL_DELETE2(lru->oldest, block, older, newer);
}

static struct block *tightest_on(const struct shelf *shelf, uint64_t least, uint64_t most) {
    struct block *tightest = NULL;
    struct block *block = shelf->blocks;
    for (int seen = 0; block && seen < MOST_CANDIDATES_PER_SHELF; seen++) {
        if (block->size == least && block->terms != TERMS_EVICT_ONLY)
            return block;
        if (block->terms == TERMS_NEAR_SIZE && block->size > least && block->size <= most) {
            tightest = block;
            most = block->size - 1;
        }
        block = block->next_alike;
    }
    return tightest;
}

struct block *lru_find_fit(const struct lru *lru, const void *owner, uint64_t size) {
    uint64_t slack = size / 8 < MOST_SLACK ? size / 8 : MOST_SLACK;
    uint64_t most;
    if (!lru->oldest || __builtin_add_overflow(size, slack, &most))
        return NULL;
    for (uint64_t rank = size_class(size); rank <= size_class(most); rank++) {
        const struct shelf *shelf = find_shelf(lru, owner, rank);
        struct block *block = shelf ? tightest_on(shelf, size, most) : NULL;
        if (block)
            return block;
    }
    return NULL;
}

void lru_forget_owner(struct lru *lru, const void *owner) {
    struct shelf *shelf, *next;
    HASH_ITER(hh, lru->shelves, shelf, next) {
        if (shelf->key.owner == (uintptr_t)owner) {
            /* NOLINTNEXTLINE(clang-analyzer-*): it loses track of uthash's list head */
            HASH_DEL(lru->shelves, shelf);
            free(shelf);
        }
    }
}
