/* The process's ledger behind its lock, with the eviction that goes with it.
 * Every function is one step that other threads see whole. */
#pragma once

#include "policy/block.h"

/* A copy of a record, which stays meaningful after the lock is gone. */
struct block_facts {
    void *owner;
    uint64_t address;
    uint64_t size; /* 0 if there is no record */
    uint64_t footprint;
    uint64_t requested;
    enum block_state state;
    enum block_terms terms;
    bool exported;
};

uint64_t books_live_bytes(void);
uint64_t books_slack_bytes(void);
uint64_t books_cached_bytes(void);
uint64_t books_cached_bytes_of(const void *owner);

/* Orders uses of memory: later calls give larger numbers. */
uint64_t books_stamp(void);

/* Enters a live block. Without host memory it stays unknown, and its free passes through. */
void books_add(struct block_facts facts);
struct block_facts books_look_up(uint64_t address);
void books_mark_exported(uint64_t address);
void books_forget(uint64_t address);
void books_forget_owner(const void *owner);

/* A free takes two steps with a wait between them. The first marks a live block as settling, and
 * returns the facts from before. The second caches it; false if it could not. */
struct block_facts books_begin_free(uint64_t address);
bool books_finish_free(uint64_t address, uint64_t last_use, enum block_terms terms);

/* Makes a cached block of near size live. */
struct block_facts books_reuse(const void *owner, uint64_t size);

/* These free cached blocks at the driver: oldest first until `bytes` and all that are not to be
 * kept are gone, or the one at `address`. Call them inside the gate, or after closing it. */
void books_evict(uint64_t bytes);
void books_evict_at(uint64_t address);

/* Waits for an eviction that is under way. True if nothing is cached after it. */
bool books_await_evictions(void);
