/* The books: every block by address, and the totals. The caller serialises access.
 * A zeroed ledger is empty. */
#pragma once

#include "policy/block.h"
#include "policy/lru.h"

struct ledger {
    struct table blocks;
    struct block *latest; /* to be found: a free looks its block up twice */
    struct lru cache;
    /* These two are footprints. To the driver, a framework's own cache is live. */
    uint64_t live_bytes;
    uint64_t cached_bytes;
    uint64_t cached_bytes_on[MOST_DEVICES];
    uint64_t slack_bytes; /* in live blocks, beyond what their holders asked for */
};

/* Enters a live block at an address that has no record. NULL if there is no host memory. */
struct block *ledger_add(struct ledger *ledger, struct block_facts facts);
struct block *ledger_find(struct ledger *ledger, uint64_t address);
void ledger_remove(struct ledger *ledger, struct block *block);
void ledger_forget_owner(struct ledger *ledger, const void *owner);

/* Live to cached. False, with nothing changed, if there is no host memory. */
bool ledger_cache(struct ledger *ledger, struct block *block, uint64_t last_use,
                  enum block_terms terms);

/* Cached to live: a block of near size from the same owner, or NULL. */
struct block *ledger_reuse(struct ledger *ledger, struct fit wanted);

/* The next cached block to evict from a device or from ANY_DEVICE, or NULL. */
struct block *ledger_oldest(const struct ledger *ledger, int device);
