/* The block table: every block that the driver has given, by address, with its state and what it
 * costs its device's quota. Each function is one atomic step.
 *
 * Small blocks share the driver's pages, so a page is charged with its first block and refunded
 * with its last. A movable block costs nothing here: its pieces are charged to wherever they are.
 */
#pragma once

#include "base/ranges.h"
#include "policy/lru.h"

/* Footprints. What a framework caches, and what is retained for a graph, count as live. */
uint64_t blocks_live_bytes(void);
uint64_t blocks_cached_bytes(int device); /* or ANY_DEVICE */

/* Whether anything is cached, or on its way from the cache to the driver. */
bool blocks_hold_cache(void);

bool blocks_shares_page(struct block_facts block);

/* Charges a new block and enters it, if vramgov is governing. False, with nothing charged, if there
 * is no host memory. */
bool blocks_add(struct block_facts block);

/* A size of 0 says that there is no such block. Its state may then be BLOCK_EVICTING. */
struct block_facts blocks_look_up(uint64_t address);

/* Returns how many there are, which may be more than were copied. */
size_t blocks_list(enum use use, struct block_facts *list, size_t capacity);

void blocks_mark_exported(uint64_t address);

/* A free begins by marking a live block as settling, or without `may_keep` by forgetting it. This
 * gives the facts from before, as blocks_look_up does. */
struct block_facts blocks_begin_free(uint64_t address, bool may_keep);

/* While it settles: as lru_note_free. */
uint32_t blocks_note_demand(const struct block_facts *block);

/* The three ways to end a free. The first is false if there is no host memory. The second keeps the
 * block for a graph that may use what it held during `in_use`. The third leaves it charged. */
bool blocks_cache(uint64_t address, uint64_t last_use, enum reuse_rule rule);
void blocks_retain(uint64_t address, struct interval in_use);
void blocks_forget(uint64_t address);

/* For a forgotten block: the driver has freed it, has queued its free, or has refused to. */
void blocks_refund(struct block_facts block);
void blocks_refund_later(struct block_facts block);
void blocks_put_back(struct block_facts block);

/* Forgets and refunds the blocks that have died with their context. */
void blocks_write_off_owner(const void *owner);

/* Makes a cached block that fits live. */
struct block_facts blocks_reuse(struct fit wanted);

/* Caches the retained blocks, to be evicted first. Spares those that `is_needed` picks, if given.
 */
void blocks_release_retained(bool (*is_needed)(struct interval in_use));
bool blocks_any_retained(void);

/* Which cached block to evict: the oldest that matches. */
struct victim {
    int device;       /* or ANY_DEVICE */
    uint64_t address; /* or 0 for any */
    bool must_be_settled;
    /* If the oldest came from a framework, only a block of this footprint will do. */
    uint64_t min_segment_bytes;
};

/* With LOCK_EVICTION. The first takes the block out, or gives a size of 0. If it gives a block, the
 * second must follow. A block that the driver would not take is first in line next time. */
struct block_facts blocks_begin_eviction(struct victim wanted);
void blocks_end_eviction(struct block_facts block, bool has_gone);
