#include "shim/core/relief.h"

#include <stdatomic.h>

#include "base/units.h"
#include "config/settings.h"
#include "policy/budget.h"
#include "shim/core/accounts.h"
#include "shim/core/adapters.h"
#include "shim/core/backend.h"
#include "shim/core/governor.h"
#include "shim/core/lifecycle.h"
#include "shim/core/stats.h"
#include "shim/service/service.h"

#define GUESS_BYTES (64 * MIB)
#define FIRST_MARGIN_BYTES (8 * MIB)

enum {
    /* Ends the retries even if other threads keep refilling a pool. */
    MAX_ROUNDS = 64,
    MAX_GUESSES = 4,
    MAX_PEER_REQUESTS = 8,
};

static atomic_uint threads_short_of_memory;

/* Not the framework: it may be the caller, and then empties its own cache on seeing the error.
 * The first round releases what the call takes, if that is known, and later ones everything. */
static void release_for_retry(const struct relief *relief) {
    struct need need = relief->need;
    bool is_known = need.bytes > 0 && need.account >= 0 && need.account < MAX_DEVICES;
    if (relief->rounds == 1 && is_known)
        governor_release_needed(need.account, need.bytes, "out of memory");
    if (relief->rounds > 1 || stats_trim_count() == relief->trim_count)
        governor_release_needed(ANY_DEVICE, UNLIMITED, "out of memory");
}

/* Programs find the size of the card by asking for too much. And a framework that is refused
 * empties its own cache first. */
static bool is_for_neighbours(struct need need) {
    if (need.account < 0 || need.account >= MAX_DEVICES || !accounts_is_open(need.account))
        return false;
    struct account account = accounts_read(need.account);
    uint64_t unmovable_bytes =
        account.budget.held.total_bytes - account.budget.held.bytes[USE_MOVABLE];
    return add_sat(need.bytes, unmovable_bytes) <= account.capacity_bytes &&
           !(adapters_is_asking() && FRAMEWORK_CACHES.cached_bytes(need.account) > need.bytes);
}

/* The driver may refuse although it reports room, and some calls do not say what they take. So each
 * plea asks for more than the last. */
static bool ask_neighbours(struct relief *relief) {
    if (relief->peer_requests >= MAX_PEER_REQUESTS || !neighbours_may_be_asked() ||
        !is_for_neighbours(relief->need))
        return false;
    bool is_exact = relief->peer_requests == 0 && relief->need.bytes > 0;
    uint64_t margin_bytes = is_exact ? 0 : FIRST_MARGIN_BYTES << relief->peer_requests;
    enum help help = neighbours_ask(relief->need.account, relief->need.bytes + margin_bytes);
    relief->peer_requests = help == HELP_GIVEN ? relief->peer_requests + 1 : MAX_PEER_REQUESTS;
    return help != HELP_NOT_SOUGHT;
}

/* A call that fails for another reason must not cost the program all that it has on the device. */
static bool spill_for(struct relief *relief) {
    const struct backend *backend = lifecycle_backend();
    bool is_guess = relief->need.bytes == 0;
    if (!(backend->features & FEATURE_SPILL) || (is_guess && relief->guesses++ >= MAX_GUESSES))
        return false;
    return backend->spill.relieve(relief->need.account, is_guess ? GUESS_BYTES : relief->need.bytes,
                                  is_guess);
}

bool relief_seek(struct relief *relief) {
    if (!governor_is_active())
        return ask_neighbours(relief);
    if (relief->rounds == MAX_ROUNDS)
        return false;
    if (relief->rounds++ == 0)
        threads_short_of_memory++;
    release_for_retry(relief);
    uint64_t previous = relief->trim_count;
    relief->trim_count = stats_trim_count();
    return relief->trim_count != previous || ask_neighbours(relief) || spill_for(relief);
}

void relief_end(struct relief relief) {
    if (relief.rounds > 0)
        threads_short_of_memory--;
}

bool relief_is_sought(void) {
    return threads_short_of_memory > 0;
}
