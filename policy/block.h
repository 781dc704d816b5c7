/* One allocation that the driver made. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "policy/budget.h"
#include "policy/hash.h"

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

struct block {
    uint64_t address;
    uint64_t size;      /* what the driver was asked for */
    uint64_t footprint; /* what that costs the device */
    uint64_t requested; /* what the present holder asked for */
    uint64_t last_use;  /* while cached: a stamp that only grows */
    void *owner;        /* the back end's context; blocks never change owner */
    int device;
    enum use use;
    enum block_state state;
    enum block_terms terms; /* while cached */
    bool exported;          /* known outside the process by its identity, so never reused */

    struct block *older, *newer;
    struct block *previous_alike, *next_alike;
    UT_hash_handle hh;
};
