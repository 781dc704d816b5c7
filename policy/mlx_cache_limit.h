/* Which limit to give a framework's cache, when the program can set that limit too.
 *
 * The only way to read the limit is to replace it, so each replacement tells whether the program
 * has changed it since the last. The lower of the two limits holds. The caller serialises access.
 */
#pragma once

#include <stdint.h>

/* Starts with the first two UNLIMITED. */
struct cache_limit {
    uint64_t program_bytes; /* or the framework's default */
    uint64_t installed_bytes;
    /* A limit of vramgov's that the program has replaced, and so may have saved; and the program's
     * own at the time, which restoring it stands for. */
    uint64_t lent_bytes, program_when_lent;
};

/* A full cache turns away the buffer that was just freed, the one most likely to be wanted next.
 * So the framework's limit stands above the ceiling, and the oldest are trimmed down to that. */
uint64_t cache_limit_above(uint64_t ceiling_bytes);

/* The limit to install, so that the cache holds at most `max_bytes`. */
uint64_t cache_limit_to_install(const struct cache_limit *cache_limit, uint64_t max_bytes);
void cache_limit_note_swap(struct cache_limit *cache_limit, uint64_t installed, uint64_t replaced);

/* The program's own limit, given one that was found in force. */
uint64_t cache_limit_as_programs(const struct cache_limit *cache_limit, uint64_t limit_bytes);
