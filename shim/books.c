#include "shim/books.h"

#include <inttypes.h>
#include <pthread.h>

#include "policy/ledger.h"
#include "policy/units.h"
#include "shim/charges.h"
#include "shim/lifecycle.h"
#include "shim/log.h"
#include "shim/tally.h"

/* Never held across a driver call. */
static pthread_mutex_t ledger_lock = PTHREAD_MUTEX_INITIALIZER;
static struct ledger ledger;

/* Held from taking a block out of the ledger until the driver has it back. A thread that ran out
 * of memory, or is about to begin a capture, thereby waits for an eviction that is under way. */
static pthread_mutex_t eviction_lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic uint64_t address_being_evicted;

/* Copies of the ledger's totals that can be read without the lock. */
static _Atomic uint64_t live_bytes, cached_bytes, slack_bytes;

static void lock(void) {
    pthread_mutex_lock(&ledger_lock);
}

static void unlock(void) {
    atomic_store_explicit(&live_bytes, ledger.live_bytes, memory_order_relaxed);
    atomic_store_explicit(&cached_bytes, ledger.cached_bytes, memory_order_relaxed);
    atomic_store_explicit(&slack_bytes, ledger.slack_bytes, memory_order_relaxed);
    pthread_mutex_unlock(&ledger_lock);
}

static struct block_facts facts_of(const struct block *block) {
    if (!block)
        return (struct block_facts){0};
    return (struct block_facts){block->owner,     block->address, block->size, block->footprint,
                                block->requested, block->device,  block->use,  block->state,
                                block->terms,     block->exported};
}

uint64_t books_live_bytes(void) {
    return live_bytes;
}

uint64_t books_slack_bytes(void) {
    return slack_bytes;
}

uint64_t books_cached_bytes(int device) {
    if (device == ANY_DEVICE)
        return cached_bytes;
    lock();
    uint64_t bytes = ledger.cached_bytes_on[device];
    unlock();
    return bytes;
}

uint64_t books_stamp(void) {
    static _Atomic uint64_t stamp;
    return ++stamp;
}

static void write_off(struct block *block) {
    if (block) {
        charges_refund(facts_of(block));
        ledger_remove(&ledger, block);
    }
}

static struct block *add(struct block_facts facts) {
    write_off(ledger_find(&ledger, facts.address)); /* it left by an unhooked route */
    struct block *block = ledger_add(
        &ledger, (struct block){facts.address, facts.size, facts.footprint, facts.requested,
                                .owner = facts.owner, .device = facts.device, .use = facts.use,
                                .exported = facts.exported});
    if (!block)
        charges_refund(facts);
    return block;
}

bool books_add(struct block_facts facts) {
    lock();
    bool added = add(facts);
    unlock();
    if (!added)
        LOG_ONCE(LOG_WARN, "fault",
                 "out of host memory: a block could not be entered in the books");
    return added;
}

struct block_facts books_look_up(uint64_t address) {
    lock();
    struct block_facts facts = facts_of(ledger_find(&ledger, address));
    unlock();
    return facts;
}

size_t books_list(enum use use, struct block_facts *blocks, size_t capacity) {
    size_t count = 0;
    lock();
    for (const struct block *block = ledger.blocks; block; block = block->hh.next)
        if (block->use == use && count++ < capacity)
            blocks[count - 1] = facts_of(block);
    unlock();
    return count;
}

bool books_is_cached(uint64_t address) {
    lock();
    const struct block *block = ledger_find(&ledger, address);
    bool is_cached =
        block ? block->state == BLOCK_CACHED : address && address == address_being_evicted;
    unlock();
    return is_cached;
}

void books_mark_exported(uint64_t address) {
    lock();
    struct block *block = ledger_find(&ledger, address);
    if (block)
        block->exported = true;
    unlock();
}

void books_forget(uint64_t address) {
    lock();
    struct block *block = ledger_find(&ledger, address);
    if (block)
        ledger_remove(&ledger, block);
    unlock();
}

void books_write_off_owner(const void *owner) {
    lock();
    for (const struct block *block = ledger.blocks; block; block = block->hh.next)
        if (block->owner == owner)
            charges_write_off(facts_of(block));
    ledger_forget_owner(&ledger, owner);
    unlock();
}

struct block_facts books_begin_free(uint64_t address) {
    lock();
    if (address != 0 && address == address_being_evicted) { /* a second free must come second */
        unlock();
        books_await_evictions();
        lock();
    }
    struct block *block = ledger_find(&ledger, address);
    struct block_facts facts = facts_of(block);
    if (block && block->state == BLOCK_LIVE)
        block->state = BLOCK_SETTLING;
    unlock();
    return facts;
}

bool books_finish_free(uint64_t address, uint64_t last_use, enum block_terms terms) {
    lock();
    struct block *block = ledger_find(&ledger, address);
    bool cached =
        block && block->state == BLOCK_SETTLING && ledger_cache(&ledger, block, last_use, terms);
    unlock();
    return cached;
}

struct block_facts books_reuse(const void *owner, uint64_t size) {
    lock();
    struct block_facts facts = facts_of(ledger_reuse(&ledger, owner, size));
    unlock();
    return facts;
}

/* One that the driver will not take is first in line at the next eviction. */
static bool release(struct block_facts victim) {
    LOG(LOG_TRACE, "evict", "evicting %s at %#" PRIx64, units_size(victim.size).text,
        victim.address);
    if (lifecycle_backend()->release(victim)) {
        charges_refund(victim);
        tally.released_bytes[RUNG_OWN_CACHE] += victim.footprint;
        return true;
    }
    lock();
    struct block *block = add(victim);
    if (block)
        ledger_cache(&ledger, block, 0, TERMS_EVICT_ONLY);
    unlock();
    return false;
}

/* Entered with both locks, and drops the ledger's. Returns the bytes that were released. */
static uint64_t evict_and_unlock(struct block *block) {
    struct block_facts victim = facts_of(block);
    if (block)
        ledger_remove(&ledger, block);
    address_being_evicted = victim.address;
    unlock();
    bool is_released = victim.size > 0 && release(victim);
    address_being_evicted = 0;
    return is_released ? victim.footprint : 0;
}

void books_evict(int device, uint64_t bytes) {
    pthread_mutex_lock(&eviction_lock);
    /* Blocks that other threads cache meanwhile must not keep this one here for ever. */
    uint64_t wanted = units_least(bytes, books_cached_bytes(device));
    for (uint64_t evicted = 0, last = 1; last > 0; evicted += last) {
        lock();
        struct block *oldest = ledger_oldest(&ledger, device);
        bool must_go = oldest && (evicted < wanted || oldest->terms == TERMS_EVICT_ONLY);
        last = evict_and_unlock(must_go ? oldest : NULL);
    }
    pthread_mutex_unlock(&eviction_lock);
}

static bool evict_if(enum block_state state, uint64_t address) {
    pthread_mutex_lock(&eviction_lock);
    lock();
    struct block *block = ledger_find(&ledger, address);
    bool is_there = block && block->state == state;
    bool is_gone = evict_and_unlock(is_there ? block : NULL) > 0 || !is_there;
    pthread_mutex_unlock(&eviction_lock);
    return is_gone;
}

bool books_evict_at(uint64_t address) {
    return evict_if(BLOCK_CACHED, address);
}

void books_discard(uint64_t address) {
    evict_if(BLOCK_LIVE, address);
}

bool books_await_evictions(void) {
    pthread_mutex_lock(&eviction_lock);
    bool is_empty = cached_bytes == 0;
    pthread_mutex_unlock(&eviction_lock);
    return is_empty;
}
