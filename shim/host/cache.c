#include "shim/host/cache.h"

#include <inttypes.h>
#include <pthread.h>

#include "shim/host/activity.h"
#include "shim/host/pages.h"

/* It is held so briefly that to spin is cheaper than to sleep. */
static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
static struct runs runs;

/* To hold the lock across a fork could deadlock: another library's fork handler may wait for a
 * thread that is allocating. */
static atomic_uint forks;

static _Atomic uint64_t cached_bytes; /* as of the last change */
static _Atomic uint64_t ceiling_bytes, most_held_bytes, most_live_bytes, most_cached_bytes,
    released_bytes;
/* An estimate, since glibc frees and resizes some blocks unseen. */
static _Atomic int64_t live_bytes;
static _Atomic uint64_t live_peak_bytes; /* since the cache was last emptied */

static bool enter(void) {
    if (forks > 0) /* a child's earlier fork handlers may find the lock held */
        return false;
    pthread_mutex_lock(&lock);
    if (forks == 0)
        return true;
    pthread_mutex_unlock(&lock);
    return false;
}

static struct extent leave_with(struct extent extent) {
    atomic_store_explicit(&cached_bytes, runs.bytes, memory_order_relaxed);
    pthread_mutex_unlock(&lock);
    return extent;
}

struct extent cache_take(uint64_t length) {
    return enter() ? leave_with(extents_take(&runs, length)) : (struct extent){0};
}

struct extent cache_take_at(uint64_t start, uint64_t length) {
    return enter() ? leave_with(extents_take_at(&runs, start, length)) : (struct extent){0};
}

static void release(struct extent extent) {
    pages_release(extent);
    released_bytes += extent.length;
}

static uint64_t live_now(void) {
    int64_t estimate = live_bytes;
    return estimate > 0 ? (uint64_t)estimate : 0;
}

static struct extent next_victim(uint64_t keep_bytes) {
    struct extent victim =
        extents_evict(&runs, extents_allowance(keep_bytes, live_now(), live_peak_bytes));
    if (victim.length == 0 && runs.bytes > most_cached_bytes)
        most_cached_bytes = runs.bytes;
    return victim;
}

/* Entered with the lock. Returns the bytes that were released. */
static uint64_t evict_and_leave(uint64_t keep_bytes) {
    /* What other threads cache meanwhile must not keep this one here for ever. */
    uint64_t most_bytes = runs.bytes, evicted_bytes = 0;
    for (struct extent victim; (victim = leave_with(next_victim(keep_bytes))).length > 0;) {
        LOG_IF_AT_WORK(LOG_TRACE, "evict", "evicting %s at %#" PRIx64,
                       units_size(victim.length).text, victim.start);
        release(victim);
        evicted_bytes += victim.length;
        if (evicted_bytes >= most_bytes || !enter())
            break;
    }
    return evicted_bytes;
}

/* A block above the ceiling would push out every other one. */
void cache_put(struct extent spare) {
    if (spare.length == 0)
        return;
    bool is_kept = false;
    if (spare.length <= ceiling_bytes && enter()) {
        is_kept = extents_add(&runs, spare);
        evict_and_leave(ceiling_bytes);
    }
    if (!is_kept)
        release(spare);
}

void cache_give_way(void) {
    if (enter())
        evict_and_leave(ceiling_bytes);
}

/* A race may leave a peak a little low, which costs one eviction. */
void cache_count_live(int64_t change_bytes) {
    live_bytes += change_bytes;
    uint64_t live = live_now();
    if (live > live_peak_bytes)
        live_peak_bytes = live;
    if (live > most_live_bytes)
        most_live_bytes = live;
}

void cache_set_ceiling(uint64_t bytes) {
    if (atomic_exchange(&ceiling_bytes, bytes) > bytes)
        cache_give_way();
}

uint64_t cache_ceiling(void) {
    return ceiling_bytes;
}

bool cache_empty(const char *why) {
    if (!enter())
        return false;
    live_peak_bytes = live_now();
    uint64_t bytes = evict_and_leave(0);
    if (bytes > 0)
        LOG_IF_AT_WORK(LOG_DEBUG, "trim", "%s: released %s from the host cache", why,
                       units_size(bytes).text);
    return bytes > 0;
}

struct cache_figures cache_figures(void) {
    uint64_t live = live_now(), cached = cached_bytes;
    most_held_bytes = units_most(most_held_bytes, units_most(most_live_bytes, live + cached));
    return (struct cache_figures){
        live, cached, most_held_bytes, most_live_bytes, most_cached_bytes, released_bytes};
}

void cache_before_fork(void) {
    forks++;
    pthread_mutex_lock(&lock); /* waits for whoever is inside */
    pthread_mutex_unlock(&lock);
}

void cache_after_fork_in_parent(void) {
    forks--;
}

/* The parent will write to these pages again, which would leave the child with copies. */
void cache_after_fork_in_child(void) {
    lock = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
    forks = 0;
    for (struct extent each; (each = extents_evict(&runs, 0)).length > 0;)
        pages_release(each);
    live_peak_bytes = live_now();
    cached_bytes = most_held_bytes = most_live_bytes = most_cached_bytes = released_bytes = 0;
}
