#include "shim/core/blocks.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>

#include "base/compiler.h"
#include "base/ranges.h"
#include "base/table.h"
#include "base/units.h"
#include "config/settings.h"
#include "os/os.h"
#include "policy/budget.h"
#include "policy/ledger.h"
#include "policy/lru.h"
#include "policy/reclaim_order.h"
#include "shim/core/accounts.h"
#include "shim/core/backend.h"
#include "shim/core/charges.h"
#include "shim/core/lifecycle.h"
#include "shim/core/stats.h"
#include "shim/runtime/latch.h"
#include "shim/runtime/log.h"

/* An eviction goes on for this long before it gives way to a program that has work to submit. */
#define SLICE_NS (5 * MILLISECOND)

enum {
    /* How many of a framework's segments one request evicts in order of age. */
    MAX_SEGMENTS_PER_REQUEST = 8
};

/* Never held across a driver call. */
static struct latch ledger_latch;
static struct ledger ledger;

/* Held from taking a block out of the ledger until the driver has it back. A thread that ran out
 * of memory, or is about to begin a capture, thereby waits for an eviction that is under way. */
static pthread_mutex_t eviction_lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic uint64_t address_being_evicted;
static atomic_uint threads_awaiting_eviction;

/* Copies of the ledger's totals that can be read without the lock. */
static _Atomic uint64_t live_bytes, cached_bytes;
static atomic_bool any_retained;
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
    atomic_store_explicit(&any_retained, ledger.retained != NULL, memory_order_relaxed);
    latch_drop(&ledger_latch);
}

uint64_t blocks_live_bytes(void) {
    return live_bytes;
}

uint64_t blocks_cached_bytes(int device) {
    if (device == ANY_DEVICE)
        return cached_bytes;
    lock();
    uint64_t bytes = ledger.cached_bytes_on[device];
    unlock();
    return bytes;
}

static _Atomic uint64_t last_stamp;

uint64_t blocks_stamp(void) {
    return atomic_fetch_add(&last_stamp, 2) + 2;
}

uint64_t blocks_shared_stamp(void) {
    return last_stamp + 1;
}

/* With the lock, so it needs no atomic step. */
static void count_up(_Atomic uint64_t *count, uint64_t more) {
    atomic_store_explicit(count, *count + more, memory_order_relaxed);
}

uint64_t blocks_entry_count(void) {
    return entry_count;
}

uint64_t blocks_reuse_count(void) {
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

bool blocks_add(struct block_facts facts) {
    return enter(facts, true);
}

void blocks_put_back(struct block_facts facts) {
    enter(facts, false);
}

struct block_facts blocks_look_up(uint64_t address) {
    lock();
    struct block_facts facts = block_facts_of(ledger_find(&ledger, address));
    unlock();
    return facts;
}

size_t blocks_list(enum use use, struct block_facts *blocks, size_t capacity) {
    size_t count = 0;
    lock();
    TABLE_FOR_EACH(&ledger.blocks, const struct block, block) {
        if (block->use == use && count++ < capacity)
            blocks[count - 1] = block_facts_of(block);
    }
    unlock();
    return count;
}

bool blocks_is_cached(uint64_t address) {
    lock();
    const struct block *block = ledger_find(&ledger, address);
    bool is_cached =
        block ? block->state == BLOCK_CACHED : address && address == address_being_evicted;
    unlock();
    return is_cached;
}

void blocks_mark_exported(uint64_t address) {
    lock();
    struct block *block = ledger_find(&ledger, address);
    if (block)
        block->exported = true;
    unlock();
}

void blocks_forget(uint64_t address) {
    lock();
    struct block *block = ledger_find(&ledger, address);
    if (block)
        ledger_remove(&ledger, block);
    unlock();
}

void blocks_write_off_owner(const void *owner) {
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
        blocks_await_evictions(); /* a second free must come second */
        lock();
    }
    struct block *block = ledger_find(&ledger, address);
    *facts = block_facts_of(block);
    return block && block->state == BLOCK_LIVE ? block : NULL;
}

void blocks_begin_free(uint64_t address, struct block_facts *facts) {
    struct block *block = find_for_free(address, facts);
    if (LIKELY(block))
        block->state = BLOCK_SETTLING;
    leave_totals_and_unlock();
}

void blocks_free_at_once(uint64_t address, struct block_facts *facts) {
    struct block *block = find_for_free(address, facts);
    if (LIKELY(block))
        ledger_remove(&ledger, block);
    unlock();
}

bool blocks_finish_free(uint64_t address, uint64_t last_use, enum reuse_rule terms) {
    lock();
    struct block *block = ledger_find(&ledger, address);
    bool cached =
        block && block->state == BLOCK_SETTLING && ledger_cache(&ledger, block, last_use, terms);
    unlock();
    return cached;
}

uint32_t blocks_note_demand(const struct block_facts *block) {
    uint64_t now_ns = os_rough_now_ns();
    lock();
    uint32_t places = lru_note_free(&ledger.cache, block, now_ns);
    leave_totals_and_unlock();
    return places;
}

struct block_facts blocks_reuse(struct fit wanted) {
    uint64_t now_ns = os_rough_now_ns();
    lock();
    struct block_facts facts = block_facts_of(ledger_reuse(&ledger, wanted, now_ns));
    count_up(&reuse_count, facts.size > 0);
    unlock();
    return facts;
}

/* Blocks that a graph may use. */

void blocks_retain(uint64_t address, struct interval in_use) {
    lock();
    struct block *block = ledger_find(&ledger, address);
    if (block && block->state == BLOCK_SETTLING)
        ledger_retain(&ledger, block, in_use);
    unlock();
}

void blocks_release_retained(bool (*is_needed)(struct interval in_use)) {
    lock();
    ledger_release_retained(&ledger, is_needed);
    unlock();
}

bool blocks_any_retained(void) {
    return any_retained;
}

/* Eviction. */

static void lock_evictions(void) {
    threads_awaiting_eviction++;
    pthread_mutex_lock(&eviction_lock);
    threads_awaiting_eviction--;
}

/* One that the driver will not take is first in line at the next eviction. */
static bool release(struct block_facts victim, bool is_in_stream) {
    LOG(LOG_TRACE, "evict", "evicting %s at %#" PRIx64, units_size(victim.size).text,
        victim.address);
    const struct backend *backend = lifecycle_backend();
    uint64_t mark = accounts_mark_refunds();
    if ((is_in_stream ? backend->release_in_stream : backend->release)(victim)) {
        charges_refund(victim);
        stats_note_release(victim.terms == RULE_FREED ? TIER_OWN_CACHE : TIER_FRAMEWORK,
                           accounts_take_refunds(mark));
        stats_note_trim(TIER_OWN_CACHE);
        return true;
    }
    lock();
    struct block *block = add(victim);
    if (block)
        ledger_cache(&ledger, block, 0, max_u64(victim.terms, RULE_EVICT_ONLY));
    unlock();
    return false;
}

/* Entered with both locks, and drops the ledger's. Returns the bytes that were released. */
static uint64_t evict_and_unlock(struct block *block, bool is_in_stream) {
    struct block_facts victim = block_facts_of(block);
    if (block)
        ledger_remove(&ledger, block);
    address_being_evicted = victim.address;
    unlock();
    bool is_released = victim.size > 0 && release(victim, is_in_stream);
    address_being_evicted = 0;
    return is_released ? victim.footprint : 0;
}

/* A request does not pay for thousands of small segments, which its framework could not have used
 * for it either. After a few, it takes one segment that is enough, if there is one. */
static struct block *choose_victim(struct eviction eviction) {
    struct block *victim = ledger_oldest(&ledger, eviction.device, 0);
    if (victim && victim->terms != RULE_FREED && eviction.urgency == URGENCY_IN_REQUEST &&
        eviction.count >= MAX_SEGMENTS_PER_REQUEST)
        return ledger_oldest(&ledger, eviction.device, eviction.bytes);
    while (victim && eviction.is_in_stream &&
           (victim->terms == RULE_UNSETTLED ||
            (eviction.device != ANY_DEVICE && victim->device != eviction.device)))
        victim = victim->newer;
    return victim;
}

static bool must_give_way(const struct eviction *eviction, uint64_t start_ns) {
    if (eviction->urgency == URGENCY_BACKGROUND && threads_awaiting_eviction > 0)
        return true;
    return !eviction->is_in_stream && lifecycle_backend()->holds_up_program() &&
           os_now_ns() >= start_ns + SLICE_NS;
}

enum eviction_outcome blocks_evict(struct eviction *eviction) {
    lock_evictions();
    uint64_t start_ns = os_now_ns(), bytes = 1;
    /* Blocks that other threads cache meanwhile must not keep this one here for ever. */
    eviction->bytes = min_u64(eviction->bytes, blocks_cached_bytes(eviction->device));
    while (eviction->bytes > 0 && bytes > 0) {
        lock();
        bytes = evict_and_unlock(choose_victim(*eviction), eviction->is_in_stream);
        eviction->bytes = sub_sat(eviction->bytes, bytes);
        eviction->count++;
        if (must_give_way(eviction, start_ns))
            break;
    }
    pthread_mutex_unlock(&eviction_lock);
    if (eviction->bytes == 0 || blocks_cached_bytes(eviction->device) == 0)
        return EVICTION_DONE;
    return bytes > 0 ? EVICTION_INTERRUPTED : EVICTION_STUCK;
}

bool blocks_evict_at(uint64_t address) {
    lock_evictions();
    lock();
    struct block *block = ledger_find(&ledger, address);
    bool is_there = block && block->state == BLOCK_CACHED;
    bool is_gone = evict_and_unlock(is_there ? block : NULL, false) > 0 || !is_there;
    pthread_mutex_unlock(&eviction_lock);
    return is_gone;
}

bool blocks_hold_cache(void) {
    return cached_bytes > 0 || address_being_evicted != 0;
}

bool blocks_await_evictions(void) {
    lock_evictions();
    bool is_empty = cached_bytes == 0;
    pthread_mutex_unlock(&eviction_lock);
    return is_empty;
}

void blocks_unlock_in_child(void) {
    latch_drop(&ledger_latch);
    pthread_mutex_init(&eviction_lock, NULL);
    threads_awaiting_eviction = 0;
}
