/* One allocation that the driver made. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "policy/budget.h"
#include "policy/table.h"

enum block_state {
    BLOCK_LIVE,
    BLOCK_SETTLING, /* freed, and waiting for queued work before it is cached */
    BLOCK_CACHED,
};

enum block_terms {
    TERMS_NEAR_SIZE,  /* the program freed it, and waited */
    TERMS_EXACT_SIZE, /* the same under a limit, where slack could get another request refused */
    /* A framework handed it over. Queued work may still use it, and slack would be memory that the
     * framework neither sees nor can release. */
    TERMS_EXACT_SIZE_AFTER_WAIT,
    TERMS_EVICT_ONLY, /* handed over, but not to be kept */
};

/* What is known of a block. A copy stays meaningful after its record has gone. */
struct block_facts {
    void *owner; /* the back end's context; blocks never change owner */
    uint64_t address;
    uint64_t size;      /* what the driver was asked for; 0 if there is no block */
    uint64_t footprint; /* what that costs the device */
    uint64_t requested; /* what the present holder asked for */
    int device;
    enum use use;
    enum block_state state;
    enum block_terms terms; /* while cached */
    bool exported;          /* known outside the process by its identity, so never reused */
};

/* The same in few bytes, with its places in the cache. */
struct block {
    struct table_entry entry; /* the key is the address */
    void *owner;
    uint64_t size, footprint;
    unsigned slack : 31, exported : 1;
    uint8_t device, use, state, terms;

    uint64_t last_use; /* a stamp that only grows */
    struct block *older, *newer;
    struct block *next_alike, **link_on_shelf;
};

static inline struct block_facts block_facts_of(const struct block *block) {
    if (!block)
        return (struct block_facts){0};
    return (struct block_facts){
        block->owner,  block->entry.key, block->size,  block->footprint, block->size - block->slack,
        block->device, block->use,       block->state, block->terms,     block->exported};
}
