#include "shim/books.h"

#include <inttypes.h>
#include <pthread.h>

#include "policy/ledger.h"
#include "policy/units.h"
#include "shim/charges.h"
#include "shim/latch.h"
#include "shim/lifecycle.h"
#include "shim/log.h"
#include "shim/tally.h"

/* Never held across a driver call. */
static struct latch ledger_latch;
static struct ledger ledger;

/* Held from taking a block out of the ledger until the driver has it back. A thread that ran out
 * of memory, or is about to begin a capture, thereby waits for an eviction that is under way. */
static pthread_mutex_t eviction_lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic uint64_t address_being_evicted;

/* Copies of the ledger's totals that can be read without the lock. */
static _Atomic uint64_t live_bytes, cached_bytes, slack_bytes;
/* Read without the lock too: a signal handler may call exit on the thread that holds it. */
static _Atomic uint64_t entry_count, reuse_count;

static void lock(void) {
    latch_take(&ledger_latch);
}

static void leave_totals_and_unlock(void) {
    latch_drop(&ledger_latch);
}

static void unlock(void) {
    atomic_store_explicit(&live_bytes, ledger.live_bytes, memory_order_relaxed);
    atomic_store_explicit(&cached_bytes, ledger.cached_bytes, memory_order_relaxed);
    atomic_store_explicit(&slack_bytes, ledger.slack_bytes, memory_order_relaxed);
    latch_drop(&ledger_latch);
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

static _Atomic uint64_t last_stamp;

uint64_t books_stamp(void) {
    return atomic_fetch_add(&last_stamp, 2) + 2;
}

uint64_t books_shared_stamp(void) {
    return last_stamp + 1;
}

/* With the lock, so it needs no atomic step. */
static void count_up(_Atomic uint64_t *count, uint64_t more) {
    atomic_store_explicit(count, *count + more, memory_order_relaxed);
}

uint64_t books_entry_count(void) {
    return entry_count;
}

uint64_t books_reuse_count(void) {
    return reuse_count;
}

static void write_off(struct block *block) {
    if (block) {
        charges_refund(block_facts_of(block));
        ledger_remove(&ledger, block);
    }
}

static struct block *add(struct block_facts facts) {
    write_off(ledger_find(&ledger, facts.address)); /* it left by an unhooked route */
    struct block *block = ledger_add(&ledger, facts);
    if (!block)
        charges_refund(facts);
    return block;
}

static bool enter(struct block_facts facts, bool is_new) {
    lock();
    count_up(&entry_count, is_new);
    bool added = add(facts);
    unlock();
    if (!added)
        LOG_ONCE(LOG_WARN, "fault",
                 "out of host memory: a block could not be entered in the books");
    return added;
}

bool books_add(struct block_facts facts) {
    return enter(facts, true);
}

void books_put_back(struct block_facts facts) {
    enter(facts, false);
}

struct block_facts books_look_up(uint64_t address) {
    lock();
    struct block_facts facts = block_facts_of(ledger_find(&ledger, address));
    unlock();
    return facts;
}

size_t books_list(enum use use, struct block_facts *blocks, size_t capacity) {
    size_t count = 0;
    lock();
    TABLE_FOR_EACH(&ledger.blocks, const struct block, block) {
        if (block->use == use && count++ < capacity)
            blocks[count - 1] = block_facts_of(block);
    }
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
    TABLE_FOR_EACH(&ledger.blocks, const struct block, block) {
        if (block->owner == owner)
            charges_write_off(block_facts_of(block));
    }
    ledger_forget_owner(&ledger, owner);
    unlock();
}

/* Takes the lock. Returns the record if the block is live, and otherwise only gives the facts. */
static struct block *find_for_free(uint64_t address, struct block_facts *facts) {
    lock();
    if (UNLIKELY(address == address_being_evicted) && address != 0) {
        unlock();
        books_await_evictions(); /* a second free must come second */
        lock();
    }
    struct block *block = ledger_find(&ledger, address);
    *facts = block_facts_of(block);
    return block && block->state == BLOCK_LIVE ? block : NULL;
}

void books_begin_free(uint64_t address, struct block_facts *facts) {
    struct block *block = find_for_free(address, facts);
    if (LIKELY(block))
        block->state = BLOCK_SETTLING;
    leave_totals_and_unlock();
}

void books_free_at_once(uint64_t address, struct block_facts *facts) {
    struct block *block = find_for_free(address, facts);
    if (LIKELY(block))
        ledger_remove(&ledger, block);
    unlock();
}

bool books_finish_free(uint64_t address, uint64_t last_use, enum block_terms terms) {
    lock();
    struct block *block = ledger_find(&ledger, address);
    bool cached =
        block && block->state == BLOCK_SETTLING && ledger_cache(&ledger, block, last_use, terms);
    unlock();
    return cached;
}

struct block_facts books_reuse(struct fit wanted) {
    lock();
    struct block_facts facts = block_facts_of(ledger_reuse(&ledger, wanted));
    count_up(&reuse_count, facts.size > 0);
    unlock();
    return facts;
}

/* One that the driver will not take is first in line at the next eviction. */
static bool release(struct block_facts victim) {
    LOG(LOG_TRACE, "evict", "evicting %s at %#" PRIx64, units_size(victim.size).text,
        victim.address);
    if (lifecycle_backend()->release(victim)) {
        charges_refund(victim);
        tally_note_release(RUNG_OWN_CACHE, victim.footprint, 0);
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
    struct block_facts victim = block_facts_of(block);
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

void books_unlock_in_child(void) {
    latch_drop(&ledger_latch);
    pthread_mutex_init(&eviction_lock, NULL);
}
