#include "shim/reclaim.h"

#include "policy/hints.h"
#include "policy/units.h"
#include "shim/accounts.h"
#include "shim/adapters.h"
#include "shim/books.h"
#include "shim/config.h"
#include "shim/lifecycle.h"
#include "shim/log.h"
#include "shim/observer.h"
#include "shim/tally.h"
#include "shim/usage.h"

static const char *const RUNG_NAMES[RUNG_COUNT] = {"own cache", "pools", "the framework"};

struct walk {
    int device;
    enum urgency urgency;
    const char *why;
    bool skips_own_cache;
    uint64_t cached_bytes[RUNG_COUNT];
};

static void measure(struct walk *walk) {
    usage_by_rung(walk->device, walk->cached_bytes);
    if (walk->skips_own_cache && config()->mode != MODE_OBSERVE)
        walk->cached_bytes[RUNG_OWN_CACHE] = 0;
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
static bool evict(struct eviction eviction, enum urgency patience) {
    while (quiesce(patience)) {
        enum eviction_outcome outcome = books_evict(&eviction);
        resume();
        if (outcome != EVICTION_INTERRUPTED || eviction.urgency == URGENCY_BACKGROUND)
            return outcome == EVICTION_DONE;
    }
    eviction.is_in_stream = true;
    return eviction.urgency == URGENCY_NEEDED && books_evict(&eviction) == EVICTION_DONE;
}

static bool trim(const struct walk *walk, struct ladder_step step) {
    bool is_framework = step.rung == RUNG_FRAMEWORK;
    if (!quiesce(walk->urgency))
        return false;
    uint64_t mark = accounts_mark_refunds();
    (is_framework ? FRAMEWORK_CACHES : lifecycle_backend()->pools)
        .release(walk->device, step.bytes);
    tally_note_release(step.rung, accounts_take_refunds(mark));
    resume();
    return true;
}

/* Saves quiescing the GPU for nothing. */
static bool may_hold_something(const struct walk *walk, enum rung rung) {
    if (rung == RUNG_OWN_CACHE)
        return walk->cached_bytes[rung] > 0;
    return rung == RUNG_FRAMEWORK ? adapters_any_attached() : accounts_have_seen_driver_caches();
}

/* Carries out one step and measures again. False if it was put off. */
static bool take(struct walk *walk, struct ladder_step step) {
    if (!may_hold_something(walk, step.rung))
        return true;
    uint64_t before = walk->cached_bytes[step.rung];
    bool is_done = step.rung == RUNG_OWN_CACHE
                       ? evict((struct eviction){walk->device, step.bytes, walk->urgency},
                               units_least(walk->urgency, URGENCY_ORDERED))
                       : trim(walk, step);
    measure(walk);
    uint64_t taken = units_minus(before, walk->cached_bytes[step.rung]);
    if (taken > 0) {
        tally_note_trim(step.rung);
        LOG(LOG_DEBUG, "trim", "%s: took %s from %s; %s still cached", walk->why,
            units_size(taken).text, RUNG_NAMES[step.rung],
            units_size(ladder_total(walk->cached_bytes)).text);
    }
    if (!is_done)
        LOG(LOG_DEBUG, "trim", "%s: trimming %s is put off, so as not to hold up the program",
            walk->why, RUNG_NAMES[step.rung]);
    return is_done;
}

static bool descend(struct walk *walk, struct ladder ladder) {
    if (config()->mode == MODE_OBSERVE) {
        observer_note_cached(ladder_total(walk->cached_bytes));
        return true;
    }
    bool is_done = true;
    for (struct ladder_step step; (is_done || walk->urgency == URGENCY_NEEDED) &&
                                  ladder_next(&ladder, walk->cached_bytes, &step);)
        is_done &= take(walk, step);
    return is_done;
}

static bool walk_to(struct walk *walk, uint64_t keep_bytes, enum rung deepest) {
    measure(walk);
    return descend(walk, (struct ladder){keep_bytes, deepest});
}

static uint64_t bytes_over_ceiling(void) {
    uint64_t cached_bytes[RUNG_COUNT];
    usage_by_rung(ANY_DEVICE, cached_bytes);
    return units_minus(ladder_total(cached_bytes), config()->cache_limit_bytes);
}

bool reclaim_is_over_ceiling(void) {
    return bytes_over_ceiling() > 0;
}

bool reclaim_to_ceiling(enum urgency urgency) {
    struct walk walk = {ANY_DEVICE, urgency, "over the ceiling"};
    return walk_to(&walk, config()->cache_limit_bytes, RUNG_FRAMEWORK);
}

/* Behind a kernel that never ends, an empty cache is no reason to keep waking up. */
bool reclaim_when_idle(void) {
    struct walk walk = {ANY_DEVICE, URGENCY_BACKGROUND, "idle"};
    bool is_done = walk_to(&walk, 0, RUNG_FRAMEWORK);
    if (config()->mode == MODE_OBSERVE)
        observer_note_idle(ladder_total(walk.cached_bytes));
    return is_done || ladder_total(walk.cached_bytes) == 0;
}

APART void reclaim_others_to_ceiling(enum rung deepest) {
    struct walk walk = {ANY_DEVICE, URGENCY_IN_REQUEST, "over the ceiling",
                        .skips_own_cache = true};
    walk_to(&walk, config()->cache_limit_bytes, deepest);
}

static bool evict_in_request(int device, uint64_t bytes, const char *why) {
    struct walk walk = {device, URGENCY_IN_REQUEST, why};
    measure(&walk);
    return take(&walk, (struct ladder_step){RUNG_OWN_CACHE, bytes});
}

void reclaim_for_request(uint64_t bytes) {
    bool has_other_caches = adapters_any_attached() || accounts_have_seen_driver_caches();
    if (!has_other_caches && LIKELY(books_cached_bytes(ANY_DEVICE) <= config()->cache_limit_bytes))
        return;
    bytes = units_least(bytes, bytes_over_ceiling());
    if (bytes > 0)
        evict_in_request(ANY_DEVICE, bytes, "over the ceiling");
}

/* Evicting a block that shares a page may release nothing, so this goes by what is held. */
void reclaim_own_cache_to(int device, uint64_t most_held_bytes) {
    books_await_evictions();
    for (;;) {
        uint64_t bytes = units_minus(accounts_held_bytes(device), most_held_bytes);
        if (bytes == 0 || books_cached_bytes(device) == 0 ||
            !evict_in_request(device, bytes, "at the peak"))
            return;
    }
}

void reclaim_own_cache_before_capture(void) {
    if (books_cached_bytes(ANY_DEVICE) > 0)
        evict((struct eviction){ANY_DEVICE, UNLIMITED, URGENCY_ORDERED}, URGENCY_IN_REQUEST);
}

bool reclaim_block(uint64_t address) {
    if (!quiesce(URGENCY_IN_REQUEST))
        return false;
    bool is_gone = books_evict_at(address);
    resume();
    return is_gone;
}

bool reclaim_bytes(int device, uint64_t bytes, enum rung deepest, enum urgency urgency,
                   const char *why) {
    struct walk walk = {device, urgency, why};
    measure(&walk);
    return descend(&walk,
                   (struct ladder){units_minus(ladder_total(walk.cached_bytes), bytes), deepest});
}
