#include "policy/ledger.h"

static void count_in(struct ledger *ledger, const struct block *block) {
    if (block->state == BLOCK_CACHED) {
        ledger->cached_bytes += block->footprint;
        ledger->cached_bytes_on[block->device] += block->footprint;
    } else {
        ledger->live_bytes += block->footprint;
        ledger->slack_bytes += block->slack;
    }
}

static void count_out(struct ledger *ledger, const struct block *block) {
    if (block->state == BLOCK_CACHED) {
        ledger->cached_bytes -= block->footprint;
        ledger->cached_bytes_on[block->device] -= block->footprint;
    } else {
        ledger->live_bytes -= block->footprint;
        ledger->slack_bytes -= block->slack;
    }
}

struct block *ledger_add(struct ledger *ledger, struct block_facts facts) {
    struct block *block = table_add(&ledger->blocks, facts.address, sizeof *block);
    if (!block)
        return NULL;
    block->owner = facts.owner;
    block->size = facts.size;
    block->footprint = facts.footprint;
    block->slack = facts.size - facts.requested;
    block->exported = facts.exported;
    block->device = facts.device;
    block->use = facts.use;
    block->state = BLOCK_LIVE;
    block->terms = TERMS_NEAR_SIZE;
    count_in(ledger, block);
    return block;
}

struct block *ledger_find(struct ledger *ledger, uint64_t address) {
    if (!ledger->latest || ledger->latest->entry.key != address)
        ledger->latest = table_find(&ledger->blocks, address);
    return ledger->latest;
}

void ledger_remove(struct ledger *ledger, struct block *block) {
    if (block->state == BLOCK_CACHED)
        lru_remove(&ledger->cache, block);
    count_out(ledger, block);
    table_remove(&ledger->blocks, block);
    ledger->latest = NULL;
}

void ledger_forget_owner(struct ledger *ledger, const void *owner) {
    TABLE_FOR_EACH(&ledger->blocks, struct block, block) {
        if (block->owner == owner)
            ledger_remove(ledger, block);
    }
    lru_drop_empty_shelves(&ledger->cache);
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

struct block *ledger_reuse(struct ledger *ledger, struct fit wanted) {
    struct block *block = lru_find_fit(&ledger->cache, wanted);
    if (block) {
        lru_remove(&ledger->cache, block);
        count_out(ledger, block);
        block->state = BLOCK_LIVE;
        block->slack = block->size - wanted.size;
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
