#include "shim/core/reclaim.h"

#include "base/compiler.h"
#include "base/units.h"
#include "config/settings.h"
#include "policy/budget.h"
#include "policy/reclaim_order.h"
#include "shim/core/accounts.h"
#include "shim/core/adapters.h"
#include "shim/core/blocks.h"
#include "shim/core/dry_run.h"
#include "shim/core/lifecycle.h"
#include "shim/core/stats.h"
#include "shim/core/usage.h"
#include "shim/runtime/config.h"
#include "shim/runtime/log.h"

static const char *const TIER_NAMES[TIER_COUNT] = {"own cache", "pools", "the framework"};

struct walk {
    int device;
    enum urgency urgency;
    const char *why;
    bool skips_own_cache;
    uint64_t cached_bytes[TIER_COUNT];
};

static void measure(struct walk *walk) {
    usage_by_tier(walk->device, walk->cached_bytes);
    if (walk->skips_own_cache && config()->mode != MODE_OBSERVE)
        walk->cached_bytes[TIER_OWN_CACHE] = 0;
}

static bool quiesce(enum urgency urgency) {
    return !lifecycle_backend()->quiesce || lifecycle_backend()->quiesce(urgency);
}

static void resume(void) {
    if (lifecycle_backend()->resume)
        lifecycle_backend()->resume();
}

/* The GPU is quiesced anew after each slice. An allocation must not fail for what vramgov itself
 * holds, however busy the GPU is. */
static bool evict(struct eviction eviction, enum urgency backoff) {
    while (quiesce(backoff)) {
        enum eviction_outcome outcome = blocks_evict(&eviction);
        resume();
        if (outcome != EVICTION_INTERRUPTED || eviction.urgency == URGENCY_BACKGROUND)
            return outcome == EVICTION_DONE;
    }
    eviction.is_in_stream = true;
    return eviction.urgency == URGENCY_NEEDED && blocks_evict(&eviction) == EVICTION_DONE;
}

static bool trim(const struct walk *walk, struct reclaim_step step) {
    bool is_framework = step.tier == TIER_FRAMEWORK;
    if (!quiesce(walk->urgency))
        return false;
    uint64_t mark = accounts_mark_refunds();
    (is_framework ? FRAMEWORK_CACHES : lifecycle_backend()->pools)
        .release(walk->device, step.bytes);
    stats_note_release(step.tier, accounts_take_refunds(mark));
    resume();
    return true;
}

/* Saves quiescing the GPU for nothing. */
static bool may_hold_something(const struct walk *walk, enum tier tier) {
    if (tier == TIER_OWN_CACHE)
        return walk->cached_bytes[tier] > 0;
    return tier == TIER_FRAMEWORK ? adapters_any_attached() : accounts_have_seen_driver_caches();
}

/* Carries out one step and measures again. False if it was put off. */
static bool take(struct walk *walk, struct reclaim_step step) {
    if (!may_hold_something(walk, step.tier))
        return true;
    uint64_t before = walk->cached_bytes[step.tier];
    bool is_done = step.tier == TIER_OWN_CACHE
                       ? evict((struct eviction){walk->device, step.bytes, walk->urgency},
                               min_u64(walk->urgency, URGENCY_ORDERED))
                       : trim(walk, step);
    measure(walk);
    uint64_t taken = sub_sat(before, walk->cached_bytes[step.tier]);
    if (taken > 0) {
        stats_note_trim(step.tier);
        LOG(LOG_DEBUG, "trim", "%s: took %s from %s; %s still cached", walk->why,
            units_size(taken).text, TIER_NAMES[step.tier],
            units_size(tiers_total(walk->cached_bytes)).text);
    }
    if (!is_done)
        LOG(LOG_DEBUG, "trim", "%s: trimming %s is put off, so as not to hold up the program",
            walk->why, TIER_NAMES[step.tier]);
    return is_done;
}

static bool descend(struct walk *walk, struct reclaim_order order) {
    if (config()->mode == MODE_OBSERVE) {
        dry_run_note_cached(tiers_total(walk->cached_bytes));
        return true;
    }
    bool is_done = true;
    for (struct reclaim_step step; (is_done || walk->urgency == URGENCY_NEEDED) &&
                                   reclaim_order_next(&order, walk->cached_bytes, &step);)
        is_done &= take(walk, step);
    return is_done;
}

static bool walk_to(struct walk *walk, uint64_t keep_bytes, enum tier deepest) {
    measure(walk);
    return descend(walk, (struct reclaim_order){keep_bytes, deepest});
}

static uint64_t bytes_over_ceiling(void) {
    uint64_t cached_bytes[TIER_COUNT];
    usage_by_tier(ANY_DEVICE, cached_bytes);
    return sub_sat(tiers_total(cached_bytes), config()->cache_limit_bytes);
}

bool reclaim_is_over_ceiling(void) {
    return bytes_over_ceiling() > 0;
}

bool reclaim_to_ceiling(enum urgency urgency) {
    struct walk walk = {ANY_DEVICE, urgency, "over the ceiling"};
    return walk_to(&walk, config()->cache_limit_bytes, TIER_FRAMEWORK);
}

/* Behind a kernel that never ends, an empty cache is no reason to keep waking up. */
bool reclaim_when_idle(void) {
    struct walk walk = {ANY_DEVICE, URGENCY_BACKGROUND, "idle"};
    bool is_done = walk_to(&walk, 0, TIER_FRAMEWORK);
    if (config()->mode == MODE_OBSERVE)
        dry_run_note_idle(tiers_total(walk.cached_bytes));
    return is_done || tiers_total(walk.cached_bytes) == 0;
}

NOINLINE void reclaim_others_to_ceiling(enum tier deepest) {
    struct walk walk = {ANY_DEVICE, URGENCY_IN_REQUEST, "over the ceiling",
                        .skips_own_cache = true};
    walk_to(&walk, config()->cache_limit_bytes, deepest);
}

static bool evict_in_request(int device, uint64_t bytes, const char *why) {
    struct walk walk = {device, URGENCY_IN_REQUEST, why};
    measure(&walk);
    return take(&walk, (struct reclaim_step){TIER_OWN_CACHE, bytes});
}

void reclaim_for_request(uint64_t bytes) {
    bool has_other_caches = adapters_any_attached() || accounts_have_seen_driver_caches();
    if (!has_other_caches && LIKELY(blocks_cached_bytes(ANY_DEVICE) <= config()->cache_limit_bytes))
        return;
    bytes = min_u64(bytes, bytes_over_ceiling());
    if (bytes > 0)
        evict_in_request(ANY_DEVICE, bytes, "over the ceiling");
}

/* Evicting a block that shares a page may release nothing, so this goes by what is held. */
void reclaim_own_cache_to(int device, uint64_t max_held_bytes) {
    blocks_await_evictions();
    for (;;) {
        uint64_t bytes = sub_sat(accounts_held_bytes(device), max_held_bytes);
        if (bytes == 0 || blocks_cached_bytes(device) == 0 ||
            !evict_in_request(device, bytes, "at the peak"))
            return;
    }
}

void reclaim_own_cache_before_capture(void) {
    if (blocks_cached_bytes(ANY_DEVICE) > 0)
        evict((struct eviction){ANY_DEVICE, UNLIMITED, URGENCY_ORDERED}, URGENCY_IN_REQUEST);
}

bool reclaim_block(uint64_t address) {
    if (!quiesce(URGENCY_IN_REQUEST))
        return false;
    bool is_gone = blocks_evict_at(address);
    resume();
    return is_gone;
}

bool reclaim_bytes(int device, uint64_t bytes, enum tier deepest, enum urgency urgency,
                   const char *why) {
    struct walk walk = {device, urgency, why};
    measure(&walk);
    return descend(&walk,
                   (struct reclaim_order){sub_sat(tiers_total(walk.cached_bytes), bytes), deepest});
}
