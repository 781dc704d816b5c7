#include "policy/ledger.h"

#include <utlist.h>

#include "base/ranges.h"
#include "base/table.h"
#include "policy/budget.h"
#include "policy/lru.h"

static void count_in(struct ledger *ledger, const struct block *block) {
    if (block->state == BLOCK_CACHED) {
        ledger->cached_bytes += block->footprint;
        ledger->cached_bytes_on[block->device] += block->footprint;
    } else {
        ledger->live_bytes += block->footprint;
    }
}

static void count_out(struct ledger *ledger, const struct block *block) {
    if (block->state == BLOCK_CACHED) {
        ledger->cached_bytes -= block->footprint;
        ledger->cached_bytes_on[block->device] -= block->footprint;
    } else {
        ledger->live_bytes -= block->footprint;
    }
}

/* Takes a block off the list that its state puts it on. */
static void make_live(struct ledger *ledger, struct block *block, uint64_t requested) {
    if (block->state == BLOCK_CACHED)
        lru_remove(&ledger->cache, block);
    else if (block->state == BLOCK_RETAINED)
        /* NOLINTNEXTLINE(clang-analyzer-*): it loses track of utlist's tail */
        DL_DELETE2(ledger->retained, block, older, newer);
    count_out(ledger, block);
    block->state = BLOCK_LIVE;
    block->requested = requested;
    count_in(ledger, block);
}

struct block *ledger_add(struct ledger *ledger, struct block_facts facts) {
    struct block *block = table_add(&ledger->blocks, facts.address, sizeof *block);
    if (!block)
        return NULL;
    block->owner = facts.owner;
    block->size = facts.size;
    block->footprint = facts.footprint;
    block->requested = facts.requested;
    block->exported = facts.exported;
    block->device = facts.device;
    block->use = facts.use;
    block->state = BLOCK_LIVE;
    block->terms = RULE_FREED;
    count_in(ledger, block);
    return block;
}

struct block *ledger_find(struct ledger *ledger, uint64_t address) {
    if (!ledger->latest || ledger->latest->entry.key != address)
        ledger->latest = table_find(&ledger->blocks, address);
    return ledger->latest;
}

void ledger_remove(struct ledger *ledger, struct block *block) {
    make_live(ledger, block, 0);
    count_out(ledger, block);
    table_remove(&ledger->blocks, block);
    ledger->latest = NULL;
}

void ledger_forget_owner(struct ledger *ledger, const void *owner) {
    TABLE_FOR_EACH(&ledger->blocks, struct block, block) {
        if (block->owner == owner)
            ledger_remove(ledger, block);
    }
    lru_drop_empty_bins(&ledger->cache);
}

bool ledger_cache(struct ledger *ledger, struct block *block, uint64_t last_use,
                  enum reuse_rule terms) {
    block->last_use = terms >= RULE_EVICT_ONLY ? 0 : last_use;
    block->terms = terms;
    if (!lru_insert(&ledger->cache, block))
        return false;
    count_out(ledger, block);
    block->state = BLOCK_CACHED;
    count_in(ledger, block);
    return true;
}

struct block *ledger_reuse(struct ledger *ledger, struct fit wanted, uint64_t now_ns) {
    struct block *block = lru_request(&ledger->cache, wanted, now_ns);
    if (block)
        make_live(ledger, block, wanted.size);
    return block;
}

struct block *ledger_oldest(struct ledger *ledger, int device, uint64_t min_bytes) {
    struct block *block = lru_oldest(&ledger->cache);
    while (block &&
           (block->footprint < min_bytes || (device != ANY_DEVICE && block->device != device)))
        block = block->newer;
    return block;
}

void ledger_retain(struct ledger *ledger, struct block *block, struct interval in_use) {
    block->state = BLOCK_RETAINED;
    block->in_use = in_use;
    DL_APPEND2(ledger->retained, block, older, newer);
}

/* A destroyed graph's last launch may still be queued. */
void ledger_release_retained(struct ledger *ledger, bool (*is_needed)(struct interval in_use)) {
    struct block *block, *next;
    const struct block *last = ledger->retained ? ledger->retained->older : NULL;
    DL_FOREACH_SAFE2(ledger->retained, block, next, newer) {
        struct interval in_use = block->in_use;
        if (!is_needed || !is_needed(in_use)) {
            make_live(ledger, block, block->requested);
            if (!ledger_cache(ledger, block, 0, RULE_UNSETTLED))
                ledger_retain(ledger, block, in_use);
        }
        if (block == last)
            return;
    }
}
