#include "shim/reclaim.h"

#include "policy/units.h"
#include "shim/adapters.h"
#include "shim/books.h"
#include "shim/config.h"
#include "shim/lifecycle.h"
#include "shim/log.h"
#include "shim/tally.h"

static const char *const RUNG_NAMES[RUNG_COUNT] = {"own cache", "pools", "the framework"};

static const struct foreign_cache *foreign_cache_at(enum rung rung) {
    return rung == RUNG_FRAMEWORK ? &FRAMEWORK_CACHES : &lifecycle_backend()->pools;
}

static void measure(uint64_t cached_bytes[RUNG_COUNT]) {
    /* Slack cannot be released, but it is memory that only reuse is holding. */
    cached_bytes[RUNG_OWN_CACHE] = books_cached_bytes() + books_slack_bytes();
    for (enum rung rung = RUNG_OWN_CACHE + 1; rung < RUNG_COUNT; rung++) {
        const struct foreign_cache *cache = foreign_cache_at(rung);
        cached_bytes[rung] = cache->cached_bytes ? cache->cached_bytes() : 0;
    }
}

/* Carries out one step and measures again. */
static void take(struct ladder_step step, uint64_t cached_bytes[RUNG_COUNT], const char *why) {
    uint64_t before = cached_bytes[step.rung];
    if (step.rung == RUNG_OWN_CACHE)
        books_evict(step.bytes);
    else if (foreign_cache_at(step.rung)->release)
        foreign_cache_at(step.rung)->release(step.bytes);
    if (step.rung == RUNG_FRAMEWORK)
        books_evict(0); /* what it handed over and is not to be kept */
    measure(cached_bytes);
    if (cached_bytes[step.rung] >= before)
        return;

    uint64_t released = before - cached_bytes[step.rung];
    if (step.rung != RUNG_OWN_CACHE) /* which counts its own, exactly */
        tally.released_bytes[step.rung] += released;
    LOG(LOG_DEBUG, "trim", "%s: released %s from %s; %s still cached", why,
        units_size(released).text, RUNG_NAMES[step.rung],
        units_size(ladder_total(cached_bytes)).text);
}

/* Comes before the ladder, which would evict the own cache for the sake of memory that the
 * framework may well keep again. */
static void settle_doubt(uint64_t keep_bytes, uint64_t cached_bytes[RUNG_COUNT], const char *why) {
    uint64_t doubtful_bytes = adapters_doubtful_bytes();
    if (doubtful_bytes == 0 || ladder_total(cached_bytes) + doubtful_bytes <= keep_bytes)
        return;
    cached_bytes[RUNG_FRAMEWORK] += doubtful_bytes;
    take((struct ladder_step){RUNG_FRAMEWORK, doubtful_bytes}, cached_bytes, why);
}

bool reclaim_is_over_ceiling(void) {
    uint64_t cached_bytes[RUNG_COUNT];
    measure(cached_bytes);
    return ladder_total(cached_bytes) + adapters_doubtful_bytes() > config()->cache_limit_bytes;
}

void reclaim(uint64_t keep_bytes, enum rung deepest, const char *why) {
    struct ladder ladder = {.keep_bytes = keep_bytes, .deepest = deepest};
    struct ladder_step step;
    uint64_t cached_bytes[RUNG_COUNT];
    measure(cached_bytes);
    if (deepest == RUNG_FRAMEWORK)
        settle_doubt(keep_bytes, cached_bytes, why);
    while (ladder_next(&ladder, cached_bytes, &step))
        take(step, cached_bytes, why);
}

void reclaim_to_ceiling(enum rung deepest) {
    reclaim(config()->cache_limit_bytes, deepest, "over the ceiling");
}

void reclaim_bytes(uint64_t bytes, enum rung deepest, const char *why) {
    uint64_t cached_bytes[RUNG_COUNT];
    measure(cached_bytes);
    uint64_t total = ladder_total(cached_bytes);
    reclaim(total > bytes ? total - bytes : 0, deepest, why);
}
