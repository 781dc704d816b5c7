#include "shim/core/governor.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>

#include "base/compiler.h"
#include "base/ranges.h"
#include "base/units.h"
#include "config/settings.h"
#include "policy/budget.h"
#include "policy/lru.h"
#include "policy/reclaim_order.h"
#include "shim/core/accounts.h"
#include "shim/core/adapters.h"
#include "shim/core/backend.h"
#include "shim/core/blocks.h"
#include "shim/core/charges.h"
#include "shim/core/dry_run.h"
#include "shim/core/graph_reach.h"
#include "shim/core/lifecycle.h"
#include "shim/core/reclaim.h"
#include "shim/core/relief.h"
#include "shim/core/stats.h"
#include "shim/core/worker.h"
#include "shim/runtime/config.h"
#include "shim/runtime/gate.h"
#include "shim/runtime/libraries.h"
#include "shim/runtime/log.h"

#define TIMEOUT_NS (10 * SECOND)

enum {
    MAX_SMALL_BLOCKS_OF_A_SIZE = 2
};

static const char *_Atomic why_reuse_stopped;
/* The most that each device has held, not counting the own cache. */
static _Atomic uint64_t bare_peak_bytes[MAX_DEVICES];

bool governor_is_active(void) {
    return lifecycle_is_governing();
}

bool governor_enter(void) {
    return governor_is_active() && gate_enter();
}

static bool is_observing(void) {
    return UNLIKELY(config()->mode == MODE_OBSERVE);
}

static void observe(int device, bool is_request) {
    if (is_observing() && governor_is_active() && device < MAX_DEVICES &&
        accounts_is_open(device)) {
        dry_run_sample(device, is_request);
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

/* An operator who sets a ceiling has chosen how much the caches may add. */
static bool keeps_under_bare_peak(int account) {
    return account < MAX_DEVICES && !settings_have_explicit_cache_limit(config()) && reuse_is_on();
}

static uint64_t held_bytes(int device) {
    if (accounts_have_seen_driver_caches() && lifecycle_backend()->recount)
        lifecycle_backend()->recount(device); /* a pool also shrinks by itself */
    return accounts_held_bytes(device);
}

/* Known only while nothing is cached, since a small cached block can pin a whole page. The process
 * passes its peak at no other time. */
static void raise_bare_peak(int device) {
    uint64_t bytes = blocks_cached_bytes(device) == 0 ? held_bytes(device) : 0;
    uint64_t peak = bare_peak_bytes[device];
    while (peak < bytes && !atomic_compare_exchange_weak(&bare_peak_bytes[device], &peak, bytes))
        continue;
}

void governor_make_way(int account, uint64_t bytes) {
    if (!blocks_hold_cache() || !governor_enter())
        return;
    reclaim_for_request(bytes);
    if (keeps_under_bare_peak(account)) {
        /* A small block nearly always finds room in a page that is held already. */
        uint64_t growth_bytes = bytes < lifecycle_backend()->shared_page_bytes ? 0 : bytes;
        uint64_t max_bytes = sub_sat(bare_peak_bytes[account], growth_bytes);
        if (held_bytes(account) > max_bytes)
            reclaim_own_cache_to(account, max_bytes);
    }
    gate_leave();
}

void governor_note_growth(int device) {
    if (!governor_is_active())
        return;
    if (device < MAX_DEVICES && reuse_is_on())
        raise_bare_peak(device);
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

static enum grant reuse(struct fit wanted, uint64_t *address) {
    struct block_facts block = reuse_is_on() ? blocks_reuse(wanted) : (struct block_facts){0};
    if (block.size == 0)
        return GRANT_ASK_DRIVER;
    LOG(LOG_TRACE, "reuse", "reusing %s at %#" PRIx64 " for %s", units_size(block.size).text,
        block.address, units_size(wanted.size).text);
    *address = block.address;
    return GRANT_REUSED;
}

NOINLINE static enum grant allocate_inside_gate(struct fit wanted, uint64_t *address) {
    if (adapters_forbid_growth())
        return GRANT_FORBIDDEN;
    if (!gate_enter())
        return GRANT_ASK_DRIVER;
    enum grant grant = reuse(wanted, address);
    if (grant == GRANT_ASK_DRIVER && !is_observing() && adapters_refuse(wanted.size)) {
        stats.refusals++;
        grant = GRANT_REFUSED;
    }
    gate_leave();
    return grant;
}

/* Only an adapter gives cause for a refusal. To hand out a block is no call of vramgov's own, and
 * counts as done before any closure that begins meanwhile. */
enum grant governor_allocate(struct fit wanted, uint64_t *address) {
    if (!governor_is_active())
        return GRANT_ASK_DRIVER;
    if (adapters_any_attached() || gate_is_closing())
        return allocate_inside_gate(wanted, address);
    return reuse(wanted, address);
}

bool governor_give_up_retained(void) {
    if (!blocks_any_retained() || FRAMEWORK_CACHES.cached_bytes(ANY_DEVICE) > 0)
        return false;
    blocks_release_retained(NULL);
    return true;
}

bool governor_allocated(struct block_facts block) {
    if (!governor_is_active())
        return true;
    block.requested = block.size;
    LOG(LOG_TRACE, "allocate", "allocated %s at %#" PRIx64, units_size(block.size).text,
        block.address);
    return charges_add(block) && blocks_add(block);
}

/* Under a limit, a block that shares a page would make it unknown how much an eviction releases. */
static bool is_worth_keeping(const struct block_facts *block) {
    if (accounts_is_limited(block->device) && charges_shares_page(*block))
        return false;
    return reuse_is_on() && !relief_is_sought() && !block->exported &&
           lifecycle_backend()->is_fit_to_keep(block);
}

/* The driver packs small blocks into pages. Reusing many would scatter the live ones, and so take
 * more pages than the program does without vramgov. */
static bool is_in_demand(const struct block_facts *block) {
    uint32_t place = blocks_note_demand(block);
    return place > 0 && (place <= MAX_SMALL_BLOCKS_OF_A_SIZE || !charges_shares_page(*block));
}

/* Programs rely on a free waiting for queued work, so a block is kept only once that is done. With
 * no ceiling set, its size must also be in demand. A block above the ceiling would push out every
 * other one, and then go itself. */
static bool keep_freed(const struct block_facts *block) {
    if (!is_worth_keeping(block) || block->footprint > config()->cache_limit_bytes ||
        !(settings_have_explicit_cache_limit(config()) || is_in_demand(block)) || !gate_enter())
        return false;
    bool kept = lifecycle_backend()->settle(block) &&
                blocks_finish_free(block->address, blocks_shared_stamp(), RULE_FREED);
    if (kept)
        reclaim_for_request(block->footprint);
    gate_leave();
    return kept;
}

/* The framework's lock is held here, so nothing is freed: that would stall its other threads. The
 * GPU was quiesced for the release, so the block can go back to any stream with no wait. */
NOINLINE static bool take_over(const struct block_facts *block, struct handed_over segment) {
    if (!interval_is_empty(segment.reachable)) {
        blocks_retain(block->address, segment.reachable);
        governor_note_graph_end(); /* which may have come meanwhile */
        return true;
    }
    enum reuse_rule terms = is_worth_keeping(block) ? RULE_HANDED_OVER : RULE_EVICT_ONLY;
    return blocks_finish_free(block->address, segment.last_use,
                              lifecycle_backend()->is_quiet(block->owner) ? terms : RULE_UNSETTLED);
}

/* The framework may have run out of memory only because a trim took the segments that it would have
 * used. So its frees must not block behind unrelated work. The allocation that follows evicts them.
 */
NOINLINE static bool take_over_if_busy(const struct block_facts *block,
                                       struct handed_over segment) {
    if (!governor_has_drained_framework() || !gate_enter())
        return false;
    bool kept = !lifecycle_backend()->settle(block) &&
                lifecycle_backend()->wait_for_stream(block->owner, segment.stream) &&
                blocks_finish_free(block->address, 0, RULE_EVICT_ONLY);
    gate_leave();
    return kept;
}

static bool keep(const struct block_facts *block, enum free_reason reason,
                 struct handed_over segment) {
    if (reason == FREE_HANDED_OVER)
        return take_over(block, segment);
    return reason == FREE_TO_MAKE_ROOM ? take_over_if_busy(block, segment)
                                       : reason == FREE_BY_PROGRAM && keep_freed(block);
}

static bool keep_or_forget(const struct block_facts *block, bool may_keep) {
    struct handed_over segment = {0};
    enum free_reason reason = adapters_explain_free(block->address, &segment);
    if (reason == FREE_MEANT_FOR_GOOD)
        governor_empty_own_cache("the program is emptying its cache");

    bool kept = may_keep && keep(block, reason, segment);
    if (kept)
        worker_start();
    else /* before the real free, after which another thread may be given the same address */
        blocks_forget(block->address);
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
        blocks_begin_free(address, facts);
    else
        blocks_free_at_once(address, facts);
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
        blocks_put_back(*facts);
}

bool governor_drop_if_cached(uint64_t address) {
    if (!governor_enter())
        return false;
    bool is_gone = !blocks_is_cached(address) || reclaim_block(address);
    gate_leave();
    return is_gone;
}

void governor_stop_reuse(const char *why) {
    if (atomic_exchange(&why_reuse_stopped, why) || !config()->reuse || is_observing())
        return;
    LOG(LOG_WARN, "reuse", "not reusing freed blocks, because %s. The ceiling still holds", why);
    governor_empty_own_cache("reuse has stopped");
}

const char *governor_why_reuse_stopped(void) {
    return why_reuse_stopped;
}

bool governor_has_drained_framework(void) {
    return stats.has_trimmed_framework || stats.refusals > 0;
}

void governor_hold_ceiling(enum tier deepest) {
    if (!governor_enter())
        return;
    reclaim_others_to_ceiling(deepest);
    gate_leave();
}

void governor_make_room(uint64_t bytes) {
    if (!governor_enter())
        return;
    reclaim_bytes(ANY_DEVICE, bytes, TIER_FRAMEWORK, URGENCY_NEEDED, "at the limit");
    gate_leave();
}

void governor_empty_own_cache(const char *why) {
    if (blocks_cached_bytes(ANY_DEVICE) == 0 || !governor_enter())
        return;
    reclaim_bytes(ANY_DEVICE, UNLIMITED, TIER_OWN_CACHE, URGENCY_ORDERED, why);
    gate_leave();
}

/* During a capture the pools are left alone. The own cache is empty by then, unless the GPU was
 * busy when the capture began. */
void governor_release_needed(int device, uint64_t bytes, const char *why) {
    if (!governor_is_active())
        return;
    bool is_empty = blocks_await_evictions(), is_open = gate_enter();
    if (!is_open && (is_empty || !gate_enter_beside_captures()))
        return;
    if (is_open)
        reclaim_bytes(device, bytes, TIER_POOLS, URGENCY_NEEDED, why);
    else
        blocks_evict(&(struct eviction){device, bytes, URGENCY_NEEDED, .is_in_stream = true});
    gate_leave();
}

void governor_note_cache_emptied(void) {
    if (!governor_is_active())
        return;
    blocks_release_retained(NULL);
    governor_empty_own_cache("the program is emptying its cache");
}

void governor_note_graph_end(void) {
    if (blocks_any_retained())
        blocks_release_retained(graph_reach_covers);
    worker_note_work();
}

static void close_gate(enum gate_closure closure) {
    if (!gate_close(closure, TIMEOUT_NS))
        LOG_ONCE(LOG_WARN, "fault", "a trim has waited %s for the GPU; the program goes ahead",
                 units_duration(TIMEOUT_NS).text);
    lifecycle_await_move(NEVER);
}

/* The own cache is emptied from inside the closed gate, where no other capture can be open and no
 * context can die. Two threads that did so at once would wait for each other. */
void governor_suspend(enum gate_closure closure) {
    static pthread_mutex_t one_at_a_time = PTHREAD_MUTEX_INITIALIZER;
    if (closure == GATE_BRIEFLY) {
        close_gate(closure);
        return;
    }
    pthread_mutex_lock(&one_at_a_time);
    bool is_inside = governor_enter();
    close_gate(closure);
    if (is_inside) {
        reclaim_own_cache_before_capture();
        gate_leave();
    }
    pthread_mutex_unlock(&one_at_a_time);
}

void governor_resume(enum gate_closure closure) {
    gate_open(closure);
    worker_note_work();
}
