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
    const char *why;
    uint64_t cached_bytes[RUNG_COUNT];
};

static struct walk begin_walk(int device, const char *why) {
    struct walk walk = {device, why};
    usage_by_rung(device, walk.cached_bytes);
    return walk;
}

static void release(int device, struct ladder_step step) {
    const struct foreign_cache *pools = &lifecycle_backend()->pools;
    if (step.rung == RUNG_OWN_CACHE) {
        books_evict(device, step.bytes);
    } else if (step.rung == RUNG_FRAMEWORK) {
        FRAMEWORK_CACHES.release(device, step.bytes);
        books_evict(ANY_DEVICE, 0); /* what it handed over and is not to be kept */
    } else if (pools->release) {
        pools->release(device, step.bytes);
    }
}

/* What the rungs below the framework hold, or have released. It grows by what they are passed. */
static uint64_t reached_lower_rungs(const struct walk *walk) {
    return walk->cached_bytes[RUNG_OWN_CACHE] + tally.released_bytes[RUNG_OWN_CACHE] +
           walk->cached_bytes[RUNG_DRIVER_POOLS] + tally.released_bytes[RUNG_DRIVER_POOLS];
}

/* Carries out one step and measures again. */
static void take(struct walk *walk, struct ladder_step step) {
    uint64_t before = walk->cached_bytes[step.rung], below = reached_lower_rungs(walk);
    release(walk->device, step);
    usage_by_rung(walk->device, walk->cached_bytes);
    uint64_t released = units_minus(before, walk->cached_bytes[step.rung]);
    if (released == 0)
        return;
    if (step.rung == RUNG_FRAMEWORK)
        tally_note_release(step.rung, released, units_minus(reached_lower_rungs(walk), below));
    else if (step.rung == RUNG_DRIVER_POOLS) /* the own cache counts its own, exactly */
        tally_note_release(step.rung, released, 0);
    LOG(LOG_DEBUG, "trim", "%s: released %s from %s; %s still cached", walk->why,
        units_size(released).text, RUNG_NAMES[step.rung],
        units_size(ladder_total(walk->cached_bytes)).text);
}

/* Comes before the ladder, which would evict the own cache for the sake of memory that the
 * framework may well keep again. */
static void settle_doubt(struct walk *walk, uint64_t keep_bytes) {
    uint64_t doubtful_bytes = adapters_doubtful_bytes();
    if (doubtful_bytes == 0 || ladder_total(walk->cached_bytes) + doubtful_bytes <= keep_bytes)
        return;
    walk->cached_bytes[RUNG_FRAMEWORK] += doubtful_bytes;
    take(walk, (struct ladder_step){RUNG_FRAMEWORK, doubtful_bytes});
}

static void descend(struct walk *walk, struct ladder ladder) {
    if (config()->mode == MODE_OBSERVE) {
        observer_note_cached(ladder_total(walk->cached_bytes));
        return;
    }
    if (ladder.deepest == RUNG_FRAMEWORK)
        settle_doubt(walk, ladder.keep_bytes);
    for (struct ladder_step step; ladder_next(&ladder, walk->cached_bytes, &step);)
        take(walk, step);
}

bool reclaim_is_over_ceiling(void) {
    uint64_t cached_bytes[RUNG_COUNT];
    usage_by_rung(ANY_DEVICE, cached_bytes);
    return ladder_total(cached_bytes) + adapters_doubtful_bytes() > config()->cache_limit_bytes;
}

APART void reclaim_to_ceiling(enum rung deepest) {
    struct walk walk = begin_walk(ANY_DEVICE, "over the ceiling");
    descend(&walk, (struct ladder){config()->cache_limit_bytes, deepest});
}

void reclaim_after_caching(void) {
    if (adapters_any_attached() || accounts_have_seen_driver_caches() ||
        books_cached_bytes(ANY_DEVICE) + books_slack_bytes() > config()->cache_limit_bytes)
        reclaim_to_ceiling(RUNG_OWN_CACHE);
}

void reclaim_when_idle(void) {
    struct walk walk = begin_walk(ANY_DEVICE, "idle");
    descend(&walk, (struct ladder){0, RUNG_FRAMEWORK});
    if (config()->mode == MODE_OBSERVE)
        observer_note_idle(ladder_total(walk.cached_bytes));
}

void reclaim_bytes(int device, uint64_t bytes, enum rung deepest, const char *why) {
    struct walk walk = begin_walk(device, why);
    descend(&walk, (struct ladder){units_minus(ladder_total(walk.cached_bytes), bytes), deepest});
}
