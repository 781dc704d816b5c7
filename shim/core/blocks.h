/* The process's ledger behind its lock, with the eviction that goes with it.
 * Every function is one step that other threads see whole.
 *
 * A block is charged to its device's account by whoever enters it. It is refunded here when it is
 * evicted, written off or found to be stale. */
#pragma once

#include "base/compiler.h"
#include "base/ranges.h"
#include "policy/budget.h"
#include "policy/lru.h"
#include "policy/reclaim_order.h"

uint64_t blocks_live_bytes(void);
uint64_t blocks_cached_bytes(int device); /* or ANY_DEVICE */

/* Orders uses of memory: later calls give larger numbers. */
uint64_t blocks_stamp(void);
/* Between the last of those and the next. It is cheaper, but does not order its own callers. */
uint64_t blocks_shared_stamp(void);

/* How many blocks have come from the driver, and how many from the cache. */
uint64_t blocks_entry_count(void);
uint64_t blocks_reuse_count(void);

/* Enters a live block. False if there is no host memory: it is then refunded and stays unknown. */
bool blocks_add(struct block_facts facts);
/* Likewise, for one that the driver would not free. */
void blocks_put_back(struct block_facts facts);
struct block_facts blocks_look_up(uint64_t address);
/* Returns how many there are, which may be more than were copied. */
size_t blocks_list(enum use use, struct block_facts *blocks, size_t capacity);
/* Whether the block is cached, or was and is on its way to the driver. */
bool blocks_is_cached(uint64_t address);
void blocks_mark_exported(uint64_t address);

/* Drops the record of a block that is about to be freed, and leaves it charged. */
void blocks_forget(uint64_t address);

/* For blocks that the driver has already freed. */
void blocks_write_off_owner(const void *owner);

/* A free takes two steps with a wait between them. The first marks a live block as settling, and
 * gives the facts from before. The second caches it; false if it could not. */
void blocks_begin_free(uint64_t address, struct block_facts *facts);
bool blocks_finish_free(uint64_t address, uint64_t last_use, enum reuse_rule terms);

/* The first step, and for a live block blocks_forget, as one. */
void blocks_free_at_once(uint64_t address, struct block_facts *facts);

/* Between the two steps: as lru_note_free. */
uint32_t blocks_note_demand(const struct block_facts *block);

/* Makes a cached block that fits live. */
struct block_facts blocks_reuse(struct fit wanted);

/* As in policy/ledger.h. The first takes the place of blocks_finish_free. */
void blocks_retain(uint64_t address, struct interval in_use);
void blocks_release_retained(bool (*is_needed)(struct interval in_use));
bool blocks_any_retained(void);

struct eviction {
    int device; /* or ANY_DEVICE */
    uint64_t bytes;
    enum urgency urgency;
    bool is_in_stream; /* the GPU could not be quiesced */
    unsigned count;    /* of blocks so far */
};

enum eviction_outcome {
    EVICTION_DONE,
    EVICTION_INTERRUPTED, /* for the program's sake; `bytes` is what is left */
    EVICTION_STUCK,
};

/* These free cached blocks at the driver: oldest first until there is enough, or the one at
 * `address`. Call them inside the gate, with the GPU quiesced. */
enum eviction_outcome blocks_evict(struct eviction *eviction);
bool blocks_evict_at(uint64_t address); /* false if it is still cached */

/* Whether anything is cached, or on its way to the driver. Takes no lock. */
bool blocks_hold_cache(void);

/* Waits for an eviction that is under way. True if nothing is cached after it. */
COLD bool blocks_await_evictions(void);

/* After a fork, if no GPU has been used. */
void blocks_unlock_in_child(void);
