/* One allocation that the driver made. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "policy/budget.h"
#include "policy/interval.h"
#include "policy/table.h"

enum block_state {
    BLOCK_LIVE,
    BLOCK_SETTLING, /* freed, and waiting for queued work before it is cached */
    BLOCK_CACHED,
    BLOCK_RETAINED, /* a framework has let go of it, but a live graph may still use it */
};

/* How a block came to be cached. The first two can be reused. */
enum block_terms {
    TERMS_FREED,       /* by the program */
    TERMS_HANDED_OVER, /* by a framework, at vramgov's request */
    TERMS_EVICT_ONLY,
    TERMS_UNSETTLED, /* as the last, and queued work may still use it */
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
    uint64_t size, footprint, requested;
    uint8_t device, use, state, terms;
    bool exported;

    uint64_t last_use;           /* a stamp that only grows */
    struct block *older, *newer; /* among the cached blocks, or among the retained ones */
    union {
        struct {
            struct block *next_alike, **link_on_shelf; /* while cached */
        };
        struct interval in_use; /* while retained: when its tensors lived */
    };
};

static inline struct block_facts block_facts_of(const struct block *block) {
    if (!block)
        return (struct block_facts){0};
    return (struct block_facts){block->owner,     block->entry.key, block->size, block->footprint,
                                block->requested, block->device,    block->use,  block->state,
                                block->terms,     block->exported};
}
