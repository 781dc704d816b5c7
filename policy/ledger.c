#include "policy/ledger.h"

#include <stdlib.h>

static void make_live(struct ledger *ledger, struct block *block) {
    lru_remove(&ledger->cache, block);
    block->state = BLOCK_LIVE;
    ledger->cached_bytes -= block->size;
    ledger->live_bytes += block->size;
}

struct block *ledger_add(struct ledger *ledger, uint64_t address, uint64_t size, void *owner) {
    /* The driver has reissued the address, so the earlier block left by a route that has no hook.
     */
    struct block *stale = ledger_find(ledger, address);
    if (stale)
        ledger_remove(ledger, stale);

    struct block *block = malloc(sizeof *block);
    if (!block)
        return NULL;
    *block = (struct block){.address = address, .size = size, .requested = size, .owner = owner};
    HASH_ADD(hh, ledger->blocks, address, sizeof block->address, block);
    if (!block->hh.tbl) {
        free(block);
        return NULL;
    }
    ledger->live_bytes += size;
    return block;
}

struct block *ledger_find(const struct ledger *ledger, uint64_t address) {
    struct block *block;
    HASH_FIND(hh, ledger->blocks, &address, sizeof address, block);
    return block;
}

void ledger_remove(struct ledger *ledger, struct block *block) {
    if (block->state == BLOCK_CACHED)
        make_live(ledger, block);
    ledger->live_bytes -= block->size;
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

bool ledger_cache(struct ledger *ledger, struct block *block, uint64_t last_use) {
    block->last_use = last_use;
    if (!lru_insert(&ledger->cache, block))
        return false;
    block->state = BLOCK_CACHED;
    ledger->live_bytes -= block->size;
    ledger->cached_bytes += block->size;
    return true;
}

struct block *ledger_reuse(struct ledger *ledger, const void *owner, uint64_t size) {
    struct block *block = lru_find_fit(&ledger->cache, owner, size);
    if (block) {
        make_live(ledger, block);
        block->requested = size;
    }
    return block;
}

struct block *ledger_oldest(const struct ledger *ledger) {
    return ledger->cache.oldest;
}

uint64_t ledger_cached_bytes_of(const struct ledger *ledger, const void *owner) {
    uint64_t bytes = 0;
    for (const struct block *block = ledger_oldest(ledger); block; block = block->newer)
        bytes += block->owner == owner ? block->size : 0;
    return bytes;
}
