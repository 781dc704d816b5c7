#include "policy/lru.h"

#include <utlist.h>

#include "base/table.h"

enum {
    /* Bounds the cost of a lookup. Giving up early costs one driver call. */
    MAX_CANDIDATES = 16,
};

/* Blocks of one owner and one footprint, newest first. An empty bin stays, to remember demand. */
struct bin {
    struct table_entry entry;
    struct block *blocks;
    struct demand demand;
};

/* A collision is harmless, since each block is checked. */
static uint64_t bin_key(const void *owner, uint64_t footprint) {
    return (uintptr_t)owner ^ footprint * UINT64_C(0xff51afd7ed558ccd);
}

static struct bin *bin_for(struct lru *lru, const void *owner, uint64_t footprint) {
    uint64_t key = bin_key(owner, footprint);
    struct bin *bin = table_find(&lru->bins, key);
    if (!bin && (bin = table_add(&lru->bins, key, sizeof *bin)))
        *bin = (struct bin){bin->entry};
    return bin;
}

/* Each block keeps the address of the pointer to it, so removal needs no lookup of its bin. */
static void link_at(struct block **link, struct block *block) {
    *link = block;
    if (block)
        block->link_in_bin = link;
}

/* A framework hands over thousands of blocks in no order, so they are sorted once, afterwards. */
bool lru_insert(struct lru *lru, struct block *block) {
    struct bin *bin = bin_for(lru, block->facts.owner, block->facts.footprint);
    if (!bin)
        return false;
    link_at(&block->next_alike, bin->blocks);
    link_at(&bin->blocks, block);
    /* utlist keeps the tail in the head's `older`. */
    lru->is_unsorted |= lru->blocks && lru->blocks->older->last_use > block->last_use;
    DL_APPEND2(lru->blocks, block, older, newer);
    return true;
}

void lru_remove(struct lru *lru, struct block *block) {
    link_at(block->link_in_bin, block->next_alike);
    DL_DELETE2(lru->blocks, block, older, newer);
}

static int by_last_use(const struct block *a, const struct block *b) {
    return (a->last_use > b->last_use) - (a->last_use < b->last_use);
}

struct block *lru_oldest(struct lru *lru) {
    if (lru->is_unsorted)
        DL_SORT2(lru->blocks, by_last_use, older, newer);
    lru->is_unsorted = false;
    return lru->blocks;
}

static bool fits(const struct block *block, struct fit wanted) {
    return block->facts.owner == wanted.owner && block->facts.footprint == wanted.footprint &&
           block->facts.size >= wanted.size && block->facts.rule <= RULE_HANDED_OVER;
}

struct block *lru_request(struct lru *lru, struct fit wanted, uint64_t now_ns) {
    struct bin *bin = table_find(&lru->bins, bin_key(wanted.owner, wanted.footprint));
    if (!bin)
        return NULL;
    demand_note_request(&bin->demand, now_ns);
    struct block *block = bin->blocks;
    for (int seen = 0; block && seen < MAX_CANDIDATES; seen++, block = block->next_alike)
        if (fits(block, wanted))
            return block;
    return NULL;
}

uint32_t lru_note_free(struct lru *lru, const struct block_facts *block, uint64_t now_ns) {
    struct bin *bin = bin_for(lru, block->owner, block->footprint);
    return bin ? demand_note_free(&bin->demand, now_ns) : 0;
}

void lru_drop_empty_bins(struct lru *lru) {
    TABLE_FOR_EACH(&lru->bins, struct bin, bin) {
        if (!bin->blocks)
            table_remove(&lru->bins, bin);
    }
}
