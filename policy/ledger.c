#include "policy/ledger.h"

#include <stdlib.h>

static void count_in(struct ledger *ledger, const struct block *block) {
    if (block->state == BLOCK_CACHED) {
        ledger->cached_bytes += block->footprint;
        ledger->cached_bytes_on[block->device] += block->footprint;
    } else {
        ledger->live_bytes += block->footprint;
        ledger->slack_bytes += block->size - block->requested;
    }
}

static void count_out(struct ledger *ledger, const struct block *block) {
    if (block->state == BLOCK_CACHED) {
        ledger->cached_bytes -= block->footprint;
        ledger->cached_bytes_on[block->device] -= block->footprint;
    } else {
        ledger->live_bytes -= block->footprint;
        ledger->slack_bytes -= block->size - block->requested;
    }
}

struct block *ledger_add(struct ledger *ledger, struct block entry) {
    /* The driver has reissued the address, so the earlier block left by an unhooked route. */
    struct block *stale = ledger_find(ledger, entry.address);
    if (stale)
        ledger_remove(ledger, stale);

    struct block *block = malloc(sizeof *block);
    if (!block)
        return NULL;
    *block = entry;
    block->state = BLOCK_LIVE;
    HASH_ADD(hh, ledger->blocks, address, sizeof block->address, block);
    if (!block->hh.tbl) {
        free(block);
        return NULL;
    }
    count_in(ledger, block);
    return block;
}

struct block *ledger_find(const struct ledger *ledger, uint64_t address) {
    struct block *block;
    HASH_FIND(hh, ledger->blocks, &address, sizeof address, block);
    return block;
}

void ledger_remove(struct ledger *ledger, struct block *block) {
    if (block->state == BLOCK_CACHED)
        lru_remove(&ledger->cache, block);
    count_out(ledger, block);
    /* NOLINTNEXTLINE(clang-analyzer-*): it loses track of uthash's list head */
    HASH_DEL(ledger->blocks, block);
    free(block);
}

void ledger_forget_owner(struct ledger *ledger, const void *owner) {
    struct block *block, *next;
    HASH_ITER(hh, ledger->blocks, block, next) {
        if (block->owner == owner)
            ledger_remove(ledger, block);
    }
    lru_forget_owner(&ledger->cache, owner);
}

bool ledger_cache(struct ledger *ledger, struct block *block, uint64_t last_use,
                  enum block_terms terms) {
    block->last_use = terms == TERMS_EVICT_ONLY ? 0 : last_use;
    block->terms = terms;
    if (!lru_insert(&ledger->cache, block))
        return false;
    count_out(ledger, block);
    block->state = BLOCK_CACHED;
    count_in(ledger, block);
    return true;
}

struct block *ledger_reuse(struct ledger *ledger, const void *owner, uint64_t size) {
    struct block *block = lru_find_fit(&ledger->cache, owner, size);
    if (block) {
        lru_remove(&ledger->cache, block);
        count_out(ledger, block);
        block->state = BLOCK_LIVE;
        block->requested = size;
        count_in(ledger, block);
    }
    return block;
}

struct block *ledger_oldest(const struct ledger *ledger, int device) {
    struct block *block = ledger->cache.oldest;
    while (block && device != ANY_DEVICE && block->device != device)
        block = block->newer;
    return block;
}
