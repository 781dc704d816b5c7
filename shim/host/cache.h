/* The host cache behind its lock, with the eviction that goes with it. No call is made under that
 * lock, and nobody waits for a fork: while one is under way, the cache gives and keeps nothing.
 */
#pragma once

#include "policy/extents.h"

/* As in policy/extents.h. */
struct extent cache_take(uint64_t length);
struct extent cache_take_at(uint64_t start, uint64_t length);

/* Keeps `spare` or releases it, and evicts what is then over the allowance. */
void cache_put(struct extent spare);
/* Evicts to make up for live pages that are new. */
void cache_give_way(void);
void cache_count_live(int64_t change_bytes);

/* The ceiling starts at 0. */
void cache_set_ceiling(uint64_t bytes);
uint64_t cache_ceiling(void);

/* Also forgets the peak. False if there was nothing to release. `why` is logged. */
bool cache_empty(const char *why);

struct cache_figures {
    uint64_t live_bytes, cached_bytes, most_held_bytes;
    uint64_t most_live_bytes, most_cached_bytes, released_bytes;
};

struct cache_figures cache_figures(void);

void cache_before_fork(void);
void cache_after_fork_in_parent(void);
void cache_after_fork_in_child(void);
