/* The host cache behind its lock, with the eviction that goes with it. No call is made under that
 * lock, and nobody waits for a fork: while one is under way, the cache gives and keeps nothing.
 */
#pragma once

#include "policy/extents.h"

/* As in policy/extents.h. */
struct extent cache_take(uint64_t length);
struct extent cache_take_longest(uint64_t length);
struct extent cache_take_at(uint64_t start, uint64_t length);

/* Keeps `spare` or releases it, and evicts what is then over the allowance. */
void cache_put(struct extent spare);
uint64_t cache_bytes(void);
void cache_count_live(int64_t change_bytes);

/* The allowance is the ceiling, or less, as policy/footprint.h says. */

/* Evicts to make up for new pages. `is_miss` if cached ones would have done instead. */
void cache_count_mapped(uint64_t bytes, bool is_miss);
/* Evicts to make up for a mapping of the program's own. */
void cache_count_mapping(uint64_t bytes);
/* Whether it has, and has yet to measure how much of that mapping is written. */
bool cache_watches_mapping(void);
/* For pages that were live and did not come to the cache. */
void cache_count_unmapped(uint64_t bytes);
/* Whether the estimate of the need is above the measured peak. */
bool cache_doubts_peak(void);
/* Reads the kernel's figure. Returns the need that it shows, or 0 if it shows none. */
uint64_t cache_measure(bool settles);
void cache_confirm_peak(uint64_t need_bytes);
void cache_give_way(void);

/* The ceiling starts at 0. */
void cache_set_ceiling(uint64_t bytes);

/* For a bounded time, until what other threads are evicting has been unmapped. */
void cache_await_evictions(void);

/* Also forgets the peak. False if there was nothing to release. `why` is logged. */
bool cache_empty(const char *why);

/* True only in a signal handler that has interrupted the cache. */
bool cache_is_entered_here(void);

struct cache_figures {
    uint64_t live_bytes, cached_bytes, most_held_bytes;
    uint64_t most_live_bytes, most_cached_bytes;
    uint64_t released_bytes; /* resident pages that have left the cache for the kernel */
};

struct cache_figures cache_figures(void);

void cache_before_fork(void);
void cache_after_fork_in_parent(void);
void cache_after_fork_in_child(void);
