#include "shim/relief.h"

#include "shim/governor.h"
#include "shim/lifecycle.h"
#include "shim/os/os.h"
#include "shim/tally.h"

#define PATIENCE_NS (10 * SECOND)
#define GUESS_BYTES (64 * MIB)

enum {
    /* Ends the retries even if other threads keep refilling a pool. */
    MOST_ROUNDS = 64,
    MOST_GUESSES = 4,
};

static atomic_uint threads_short_of_memory;

/* Not the framework: it may be the caller, and then empties its own cache on seeing the error.
 * Whoever closes the gate for long empties the own cache, but may not have finished yet. */
static void release_for_retry(void) {
    uint64_t deadline_ns = os_now_ns() + PATIENCE_NS;
    while (!governor_empty_caches(RUNG_DRIVER_POOLS, "out of memory") && !books_await_evictions() &&
           os_now_ns() < deadline_ns)
        os_sleep(100 * MICROSECOND);
}

/* A call that fails for another reason must not cost the program all that it has on the device. */
static bool spill_for(struct relief *relief) {
    const struct backend *backend = lifecycle_backend();
    bool is_guess = relief->need.bytes == 0;
    if (!(backend->features & FEATURE_SPILL) || (is_guess && relief->guesses++ >= MOST_GUESSES))
        return false;
    return backend->spill.relieve(relief->need.account, is_guess ? GUESS_BYTES : relief->need.bytes,
                                  is_guess);
}

struct relief relief_begin(struct need need) {
    return (struct relief){need, tally_released_bytes()};
}

bool relief_seek(struct relief *relief) {
    if (!governor_is_active() || relief->rounds == MOST_ROUNDS)
        return false;
    if (relief->rounds++ == 0)
        threads_short_of_memory++;
    release_for_retry();
    uint64_t previous = relief->released_bytes;
    relief->released_bytes = tally_released_bytes();
    return relief->released_bytes != previous || spill_for(relief);
}

void relief_end(struct relief relief) {
    if (relief.rounds > 0)
        threads_short_of_memory--;
}

bool relief_is_sought(void) {
    return threads_short_of_memory > 0;
}
