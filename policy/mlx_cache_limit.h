/* Which limit to give MLX's cache, when the program can set that limit too. The lower of the two
 * applies. The limit can only be read by replacing it, so each replacement shows whether the
 * program has changed it since the previous one. The caller serialises access. */
#pragma once

#include <stdint.h>

/* The first two fields start as UNLIMITED. */
struct cache_limit {
    uint64_t program_bytes; /* or the framework's default */
    uint64_t installed_bytes;
    /* A limit of vramgov's that the program has replaced, and so may have saved. If the program
     * restores it, that means the limit which the program had chosen at the time. */
    uint64_t lent_bytes, program_when_lent;
};

/* When its cache is full, MLX drops the buffer just freed, which is the likeliest to be reused. So
 * MLX's limit is set above the ceiling, and vramgov trims the oldest buffers down to it. */
uint64_t cache_limit_above(uint64_t ceiling_bytes);

/* The limit to install, so that the cache holds at most `max_bytes`. */
uint64_t cache_limit_to_install(const struct cache_limit *cache_limit, uint64_t max_bytes);
void cache_limit_note_swap(struct cache_limit *cache_limit, uint64_t installed, uint64_t replaced);

/* The limit that the program intends, given the limit that MLX was found to have. */
uint64_t cache_limit_as_programs(const struct cache_limit *cache_limit, uint64_t limit_bytes);
