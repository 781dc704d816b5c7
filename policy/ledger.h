/* The books: every block by address, and the totals. The caller serialises access.
 * A zeroed ledger is empty. */
#pragma once

#include "base/ranges.h"
#include "base/table.h"
#include "policy/budget.h"
#include "policy/lru.h"

struct ledger {
    struct table blocks;
    struct block *latest; /* to be found: a free looks its block up twice */
    struct lru cache;
    struct block *retained;
    /* These are footprints. To the driver, a framework's own cache is live, as is what is retained.
     */
    uint64_t live_bytes;
    uint64_t cached_bytes;
    uint64_t cached_bytes_on[MAX_DEVICES];
};

/* Enters a live block at an address that has no record. NULL if there is no host memory. */
struct block *ledger_add(struct ledger *ledger, struct block_facts facts);
struct block *ledger_find(struct ledger *ledger, uint64_t address);
void ledger_remove(struct ledger *ledger, struct block *block);
void ledger_forget_owner(struct ledger *ledger, const void *owner);

/* Live to cached. False, with nothing changed, if there is no host memory. */
bool ledger_cache(struct ledger *ledger, struct block *block, uint64_t last_use,
                  enum reuse_rule terms);

/* Cached to live: a block that fits, or NULL. */
struct block *ledger_reuse(struct ledger *ledger, struct fit wanted, uint64_t now_ns);

/* The oldest cached block of at least this footprint, on a device or on ANY_DEVICE, or NULL. */
struct block *ledger_oldest(struct ledger *ledger, int device, uint64_t min_bytes);

/* Live to retained. */
void ledger_retain(struct ledger *ledger, struct block *block, struct interval in_use);

/* Retained to cached, to be evicted first. Spares the blocks that `is_needed` picks; NULL picks
 * none. */
void ledger_release_retained(struct ledger *ledger, bool (*is_needed)(struct interval in_use));
