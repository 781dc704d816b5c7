#include "shim/governor.h"

#include <inttypes.h>

#include "policy/hints.h"
#include "policy/units.h"
#include "shim/accounts.h"
#include "shim/adapters.h"
#include "shim/charges.h"
#include "shim/config.h"
#include "shim/libraries.h"
#include "shim/lifecycle.h"
#include "shim/log.h"
#include "shim/observer.h"
#include "shim/reclaim.h"
#include "shim/relief.h"
#include "shim/tally.h"
#include "shim/worker.h"

#define PATIENCE_NS (10 * SECOND)

static const char *_Atomic why_reuse_stopped;

bool governor_is_active(void) {
    return lifecycle_is_governing();
}

bool governor_enter(void) {
    return governor_is_active() && gate_enter();
}

bool governor_empty_caches(enum rung deepest, const char *why) {
    if (!governor_enter())
        return false;
    reclaim_bytes(ANY_DEVICE, UNLIMITED, deepest, why);
    gate_leave();
    return true;
}

static bool is_observing(void) {
    return UNLIKELY(config()->mode == MODE_OBSERVE);
}

static void observe(int device, bool is_request) {
    if (is_observing() && governor_is_active() && device < MOST_DEVICES &&
        accounts_is_open(device)) {
        observer_sample(device, is_request);
        worker_start();
    }
}

static bool reuse_is_on(void) {
    return lifecycle_backend()->features & FEATURE_REUSE && config()->reuse && !why_reuse_stopped &&
           !is_observing();
}

void governor_note_work(const struct backend *backend) {
    lifecycle_start(backend);
    worker_note_work();
}

void governor_note_submission(void) {
    if (governor_is_active())
        worker_note_submission();
}

void governor_note_client(struct client client) {
    if (governor_is_active())
        adapters_recognise(client);
}

void governor_note_call(struct gpu_call call) {
    if (gate_is_inside() || !governor_enter())
        return;
    adapters_at_call(call);
    observe(0, false); /* MLX does not say when it serves a request from its cache */
    gate_leave();
}

/* Only a newly loaded library can bring a framework or a hazard. */
COLD static void examine_libraries(void) {
    adapters_detect();
    if (lifecycle_backend()->note_libraries)
        lifecycle_backend()->note_libraries();
    bool may_ever_reuse =
        lifecycle_backend()->features & FEATURE_REUSE && !why_reuse_stopped && !is_observing();
    const char *hazard = may_ever_reuse ? lifecycle_backend()->reuse_hazard() : NULL;
    if (hazard)
        governor_stop_reuse(hazard);
}

void governor_note_growth(int device) {
    if (!governor_is_active())
        return;
    if (libraries_have_changed(lifecycle_backend()->notes_lookups))
        examine_libraries();
    worker_retry_start();
    if (is_observing())
        observe(device, !adapters_is_asking());
}

void governor_note_served(int device) {
    observe(device, true);
}

void governor_note_returned(int device) {
    observe(device, false);
}

static bool reuse(void *owner, uint64_t size, enum block_terms worst_terms, uint64_t *address) {
    if (!reuse_is_on())
        return false;
    struct block_facts block = books_reuse((struct fit){owner, size, worst_terms});
    if (block.size == 0)
        return false;
    if (UNLIKELY(block.terms == TERMS_EXACT_SIZE_AFTER_WAIT) &&
        !lifecycle_backend()->wait_for_work(owner)) {
        books_discard(block.address);
        return false;
    }
    LOG(LOG_TRACE, "reuse", "reusing %s at %#" PRIx64 " for %s", units_size(block.size).text,
        block.address, units_size(size).text);
    *address = block.address;
    return true;
}

APART static enum grant allocate_inside_gate(void *owner, uint64_t size, uint64_t *address) {
    if (!gate_enter())
        return GRANT_ASK_DRIVER;
    enum grant grant = GRANT_ASK_DRIVER;
    if (reuse(owner, size, TERMS_EXACT_SIZE_AFTER_WAIT, address)) {
        grant = GRANT_REUSED;
    } else if (!is_observing() && adapters_refuse(size)) {
        tally.refusals++;
        grant = GRANT_REFUSED;
    }
    gate_leave();
    return grant;
}

/* Only an adapter gives cause for a wait or a refusal. To hand out a block that needs neither is no
 * call of vramgov's own, and counts as done before any closure that begins meanwhile. */
enum grant governor_allocate(void *owner, uint64_t size, uint64_t *address) {
    if (!governor_is_active())
        return GRANT_ASK_DRIVER;
    if (adapters_any_attached() || gate_is_closing())
        return allocate_inside_gate(owner, size, address);
    return reuse(owner, size, TERMS_EXACT_SIZE, address) ? GRANT_REUSED : GRANT_ASK_DRIVER;
}

bool governor_allocated(struct block_facts block) {
    if (!governor_is_active())
        return true;
    block.requested = block.size;
    LOG(LOG_TRACE, "allocate", "allocated %s at %#" PRIx64, units_size(block.size).text,
        block.address);
    return charges_add(block) && books_add(block);
}

/* A block above the ceiling would push out every other one, and then go itself. Under a limit,
 * one that shares a page would make it unknown how much an eviction can release. */
static bool is_worth_keeping(const struct block_facts *block) {
    if (accounts_is_limited(block->device) && charges_shares_page(*block))
        return false;
    return reuse_is_on() && !relief_is_sought() && !block->exported &&
           block->footprint <= config()->cache_limit_bytes &&
           lifecycle_backend()->is_fit_to_keep(block);
}

/* Programs rely on a free waiting for queued work, so a kept block waits too. If the wait fails,
 * the real free reports that. */
static bool keep_freed(const struct block_facts *block) {
    enum block_terms terms =
        accounts_is_limited(block->device) ? TERMS_EXACT_SIZE : TERMS_NEAR_SIZE;
    if (!lifecycle_backend()->settle(block) ||
        !books_finish_free(block->address, books_shared_stamp(), terms))
        return false;
    reclaim_after_caching();
    return true;
}

/* The framework's lock is held here, so no driver call is made: a wait would stall its other
 * threads. The walk of the ladder that asked for the block evicts it afterwards, if need be. */
APART static bool take_over(const struct block_facts *block, uint64_t last_use) {
    return books_finish_free(block->address, last_use,
                             is_worth_keeping(block) ? TERMS_EXACT_SIZE_AFTER_WAIT
                                                     : TERMS_EVICT_ONLY);
}

static bool keep(const struct block_facts *block, enum free_reason reason, uint64_t last_use) {
    bool handed_over = reason == FREE_HANDED_OVER;
    if (!(handed_over || is_worth_keeping(block)) || !gate_enter())
        return false;
    bool kept = handed_over ? take_over(block, last_use) : keep_freed(block);
    gate_leave();
    if (kept)
        worker_start();
    return kept;
}

static bool keep_or_forget(const struct block_facts *block, bool may_keep) {
    uint64_t last_use = 0;
    enum free_reason reason = adapters_explain_free(block->address, &last_use);
    if (reason == FREE_MEANT_FOR_GOOD && books_cached_bytes(ANY_DEVICE) > 0)
        governor_empty_caches(RUNG_OWN_CACHE, "the program is emptying its cache");

    bool kept = may_keep && reason != FREE_MEANT_FOR_GOOD && keep(block, reason, last_use);
    /* Before the real free, after which another thread may be given the same address. */
    if (!kept)
        books_forget(block->address);
    return kept;
}

COLD static enum free_verdict free_again(struct block_facts *facts) {
    facts->size = 0;
    return facts->state == BLOCK_CACHED && governor_drop_if_cached(facts->address) ? FREE_AT_DRIVER
                                                                                   : FREE_INVALID;
}

enum free_verdict governor_free(uint64_t address, bool may_keep, struct block_facts *facts) {
    facts->size = 0;
    if (!governor_is_active())
        return FREE_AT_DRIVER;
    bool may_be_kept = (may_keep && config()->reuse) || adapters_any_attached();
    if (may_be_kept)
        books_begin_free(address, facts);
    else
        books_free_at_once(address, facts);
    if (UNLIKELY(facts->size == 0))
        return FREE_AT_DRIVER;
    if (facts->state != BLOCK_LIVE)
        return free_again(facts);
    bool kept = may_be_kept && keep_or_forget(facts, may_keep);
    LOG(LOG_TRACE, "free", "%s %s at %#" PRIx64, kept ? "cached" : "freeing",
        units_size(facts->size).text, address);
    return kept ? FREE_KEPT : FREE_AT_DRIVER;
}

void governor_free_failed(const struct block_facts *facts) {
    if (facts->size > 0)
        books_put_back(*facts);
}

bool governor_drop_if_cached(uint64_t address) {
    if (!governor_enter())
        return false;
    bool is_gone = !books_is_cached(address) || books_evict_at(address);
    gate_leave();
    return is_gone;
}

void governor_stop_reuse(const char *why) {
    if (atomic_exchange(&why_reuse_stopped, why) || !config()->reuse || is_observing())
        return;
    LOG(LOG_WARN, "reuse", "not reusing freed blocks, because %s. The ceiling still holds", why);
    governor_empty_caches(RUNG_OWN_CACHE, "reuse has stopped");
}

const char *governor_why_reuse_stopped(void) {
    return why_reuse_stopped;
}

bool governor_has_drained_framework(void) {
    return tally.released_bytes[RUNG_FRAMEWORK] > 0 || tally.refusals > 0;
}

void governor_hold_ceiling(enum rung deepest) {
    if (!governor_enter())
        return;
    reclaim_to_ceiling(deepest);
    gate_leave();
}

void governor_make_room(uint64_t bytes) {
    if (!governor_enter())
        return;
    reclaim_bytes(ANY_DEVICE, bytes, RUNG_FRAMEWORK, "at the limit");
    gate_leave();
}

void governor_suspend(enum gate_closure closure) {
    if (!gate_close(closure, PATIENCE_NS))
        LOG_ONCE(LOG_WARN, "fault", "a trim has waited %s for the GPU; the program goes ahead",
                 units_duration(PATIENCE_NS).text);
    lifecycle_await_move(NEVER);
    if (closure == GATE_INDEFINITELY && governor_is_active())
        books_evict(ANY_DEVICE, UNLIMITED);
}

void governor_resume(enum gate_closure closure) {
    gate_open(closure);
    worker_note_work();
}
