#include "shim/governor.h"

#include <inttypes.h>

#include "policy/units.h"
#include "shim/adapters.h"
#include "shim/config.h"
#include "shim/lifecycle.h"
#include "shim/log.h"
#include "shim/os/os.h"
#include "shim/reclaim.h"
#include "shim/tally.h"
#include "shim/worker.h"

#define SUSPEND_PATIENCE_NS (10 * SECOND)

static atomic_bool reuse_stopped;

bool governor_is_active(void) {
    return lifecycle_phase() == PHASE_GOVERNING;
}

static bool enter(void) {
    return governor_is_active() && gate_enter();
}

static void reclaim_if_open(uint64_t keep_bytes, enum rung deepest, const char *why) {
    if (!enter())
        return;
    reclaim(keep_bytes, deepest, why);
    gate_leave();
}

static bool reuse_is_on(void) {
    return config()->reuse && !reuse_stopped;
}

void governor_note_work(const struct backend *backend) {
    if (lifecycle_phase() == PHASE_WAITING)
        lifecycle_start(backend);
    worker_note_work();
}

/* Only a newly loaded library can bring a framework or a hazard. */
void governor_note_growth(void) {
    static _Atomic uint64_t examined_generation;
    if (!governor_is_active())
        return;
    uint64_t generation = os_library_generation();
    if (atomic_exchange(&examined_generation, generation) == generation)
        return;
    adapters_detect();
    const char *hazard = reuse_is_on() ? lifecycle_backend()->reuse_hazard() : NULL;
    if (hazard)
        governor_stop_reuse(hazard);
}

static bool reuse(void *owner, uint64_t size, uint64_t *address) {
    struct block_facts block = books_reuse(owner, size);
    if (block.size == 0)
        return false;
    if (block.unsettled && !lifecycle_backend()->wait_for_work(owner)) {
        books_forget(block.address);
        lifecycle_backend()->release(owner, block.address);
        return false;
    }
    tally.reuses++;
    LOG(LOG_TRACE, "reuse", "reusing %s at %#" PRIx64 " for %s", units_size(block.size).text,
        block.address, units_size(size).text);
    *address = block.address;
    return true;
}

enum grant governor_allocate(void *owner, uint64_t size, uint64_t *address) {
    if (!enter())
        return GRANT_ASK_DRIVER;
    enum grant grant = GRANT_ASK_DRIVER;
    if (reuse_is_on() && reuse(owner, size, address)) {
        grant = GRANT_REUSED;
    } else if (adapters_refuse(size)) {
        tally.refusals++;
        grant = GRANT_REFUSED;
    }
    gate_leave();
    return grant;
}

void governor_allocated(void *owner, uint64_t size, uint64_t address) {
    if (!governor_is_active())
        return;
    tally.driver_allocations++;
    books_add((struct block_facts){owner, address, .size = size, .requested = size});
    LOG(LOG_TRACE, "allocate", "allocated %s at %#" PRIx64, units_size(size).text, address);
    governor_note_growth();
}

/* A block above the ceiling would push out every other one, and then go itself. */
static bool is_worth_keeping(struct block_facts block) {
    return reuse_is_on() && !block.exported && block.size <= config()->cache_limit_bytes;
}

/* Programs rely on a free waiting for queued work, so a kept block waits too. If the wait fails,
 * the real free reports that. */
static bool keep_freed(struct block_facts block) {
    if (!lifecycle_backend()->wait_for_work(block.owner) ||
        !books_finish_free(block.address, books_stamp(), false))
        return false;
    reclaim(config()->cache_limit_bytes, RUNG_OWN_CACHE, "over the ceiling");
    return true;
}

/* A handed-over block is not the program's free, so its wait is put off until it is reused: the
 * framework's lock is held here. The walk of the ladder that asked for it also evicts. */
static bool keep(struct block_facts block, enum free_reason reason, uint64_t last_use) {
    if (!is_worth_keeping(block) || !gate_enter())
        return false;
    bool kept = reason == FREE_HANDED_OVER ? books_finish_free(block.address, last_use, true)
                                           : keep_freed(block);
    gate_leave();
    if (kept)
        worker_start();
    return kept;
}

static enum free_verdict free_live(struct block_facts block, bool may_keep) {
    uint64_t last_use = 0;
    enum free_reason reason = adapters_explain_free(block.address, &last_use);
    if (reason == FREE_MEANT_FOR_GOOD && books_cached_bytes() > 0)
        reclaim_if_open(0, RUNG_OWN_CACHE, "the program is emptying its cache");

    bool kept = may_keep && reason != FREE_MEANT_FOR_GOOD && keep(block, reason, last_use);
    /* Before the real free, after which another thread may be given the same address. */
    if (!kept)
        books_forget(block.address);
    LOG(LOG_TRACE, "free", "%s %s at %#" PRIx64, kept ? "cached" : "freeing",
        units_size(block.size).text, block.address);
    return kept ? FREE_KEPT : FREE_AT_DRIVER;
}

enum free_verdict governor_free(uint64_t address, bool may_keep, struct block_facts *facts) {
    *facts = governor_is_active() ? books_begin_free(address) : (struct block_facts){0};
    if (facts->size == 0)
        return FREE_AT_DRIVER;
    if (facts->state == BLOCK_LIVE)
        return free_live(*facts, may_keep);
    if (facts->state == BLOCK_SETTLING)
        return FREE_INVALID;
    *facts = (struct block_facts){0};
    governor_drop_if_cached(address);
    return FREE_AT_DRIVER;
}

void governor_free_failed(struct block_facts facts) {
    if (facts.size > 0)
        books_add(facts);
}

void governor_drop_if_cached(uint64_t address) {
    if (!enter())
        return;
    if (books_look_up(address).state == BLOCK_CACHED)
        books_evict_at(address);
    gate_leave();
}

void governor_stop_reuse(const char *why) {
    if (atomic_exchange(&reuse_stopped, true) || !config()->reuse)
        return;
    LOG(LOG_WARN, "reuse", "not reusing freed blocks, because %s. The ceiling still holds", why);
    reclaim_if_open(0, RUNG_OWN_CACHE, "reuse has stopped");
}

uint64_t governor_relief_mark(void) {
    return tally.released_bytes[RUNG_OWN_CACHE] + tally.released_bytes[RUNG_DRIVER_POOLS];
}

/* Not the framework: it may be the caller, and then empties its own cache on seeing the error. */
bool governor_relieve(uint64_t *mark) {
    reclaim_if_open(0, RUNG_DRIVER_POOLS, "out of memory");
    uint64_t previous = *mark;
    *mark = governor_relief_mark();
    return *mark != previous;
}

void governor_hold_ceiling(void) {
    reclaim_if_open(config()->cache_limit_bytes, RUNG_FRAMEWORK, "over the ceiling");
}

void governor_suspend(enum gate_closure closure) {
    if (!gate_close(closure, SUSPEND_PATIENCE_NS))
        LOG_ONCE(LOG_WARN, "fault", "a trim has waited %s for the GPU; the program goes ahead",
                 units_duration(SUSPEND_PATIENCE_NS).text);
    if (closure == GATE_INDEFINITELY && governor_is_active())
        books_evict(UNLIMITED);
}

void governor_resume(enum gate_closure closure) {
    gate_open(closure);
    worker_note_work();
}
