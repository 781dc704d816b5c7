#include "policy/lru.h"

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

/* Blocks of one owner and nearly one size, latest first. An empty shelf stays, for a workload that
 * repeats. */
struct shelf {
    struct table_entry entry;
    struct block *blocks;
};

/* Grows with the size, by one at a time. */
static uint64_t size_class(uint64_t size) {
    if (size < (1U << SHELF_BITS))
        return size;
    unsigned dropped_bits = 63 - (unsigned)__builtin_clzll(size) - SHELF_BITS;
    return ((uint64_t)dropped_bits << SHELF_BITS) + (size >> dropped_bits);
}

/* Two owners could share a shelf only if their addresses differed in the top bits alone. */
static uint64_t shelf_key(const void *owner, uint64_t rank) {
    return (uintptr_t)owner ^ rank << 52;
}

static struct shelf *shelf_for(struct lru *lru, const struct block *block) {
    uint64_t key = shelf_key(block->owner, size_class(block->size));
    struct shelf *shelf = table_find(&lru->shelves, key);
    if (!shelf && (shelf = table_add(&lru->shelves, key, sizeof *shelf)))
        shelf->blocks = NULL;
    return shelf;
}

/* A block knows what points to it, so it can leave without its shelf being looked up. */
static void link_at(struct block **link, struct block *block) {
    *link = block;
    if (block)
        block->link_on_shelf = link;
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
    link_at(&block->next_alike, shelf->blocks);
    link_at(&shelf->blocks, block);
    struct block *predecessor = newest_not_after(lru, block->last_use);
    DL_APPEND_ELEM2(lru->oldest, predecessor, block, older, newer);
    return true;
}

void lru_remove(struct lru *lru, struct block *block) {
    link_at(block->link_on_shelf, block->next_alike);
    DL_DELETE2(lru->oldest, block, older, newer);
}

static bool is_exact_fit(const struct block *block, struct fit wanted) {
    return block->size == wanted.size && block->owner == wanted.owner &&
           block->terms <= wanted.worst_terms;
}

static struct block *tightest_on(const struct shelf *shelf, struct fit wanted, uint64_t most) {
    struct block *tightest = NULL;
    struct block *block = shelf->blocks;
    for (int seen = 0; block && seen < MOST_CANDIDATES_PER_SHELF; seen++) {
        if (is_exact_fit(block, wanted))
            return block;
        if (block->terms == TERMS_NEAR_SIZE && block->owner == wanted.owner &&
            block->size > wanted.size && block->size <= most) {
            tightest = block;
            most = block->size - 1;
        }
        block = block->next_alike;
    }
    return tightest;
}

struct block *lru_find_fit(const struct lru *lru, struct fit wanted) {
    struct block *newest = lru->oldest ? lru->oldest->older : NULL;
    if (!newest || is_exact_fit(newest, wanted)) /* a loop asks for what it has just freed */
        return newest;
    uint64_t most = units_plus(wanted.size, units_least(wanted.size / 8, MOST_SLACK));
    for (uint64_t rank = size_class(wanted.size); rank <= size_class(most); rank++) {
        const struct shelf *shelf = table_find(&lru->shelves, shelf_key(wanted.owner, rank));
        struct block *block = shelf ? tightest_on(shelf, wanted, most) : NULL;
        if (block)
            return block;
    }
    return NULL;
}

void lru_drop_empty_shelves(struct lru *lru) {
    TABLE_FOR_EACH(&lru->shelves, struct shelf, shelf) {
        if (!shelf->blocks)
            table_remove(&lru->shelves, shelf);
    }
}
