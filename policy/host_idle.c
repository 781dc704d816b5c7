#include "policy/host_idle.h"

#include <stdatomic.h>

#include "base/units.h"

#define WORK_BYTES (4 * MIB)

static bool reaches_work(_Atomic uint64_t *total, uint64_t bytes) {
    if (atomic_fetch_add(total, bytes) + bytes < WORK_BYTES)
        return false;
    *total = 0;
    return true;
}

enum free_rate_verdict free_rate_add(struct free_rate *free_rate, uint64_t bytes, uint64_t now_ns) {
    if (now_ns >= free_rate->second_began_ns + SECOND) {
        free_rate->second_began_ns = now_ns;
        free_rate->bytes_this_second = 0;
    }
    bool is_enough = reaches_work(&free_rate->bytes_since_verdict, bytes);
    if (reaches_work(&free_rate->bytes_this_second, bytes))
        return FREE_RATE_WORK;
    return is_enough ? FREE_RATE_TRICKLE : FREE_RATE_TOO_LITTLE;
}

#define LONGEST_WATCH_NS (200 * MILLISECOND)
#define SHORTEST_PAUSE_NS SECOND
#define LONGEST_PAUSE_NS (5 * SECOND)

enum {
    SLICES = 10,
    /* Twenty requests a second make this many slices busy. A health check makes fewer. */
    BUSY_SLICES = 4,
    /* Trims may stall a program that is allocating for at most this fraction of the time. */
    TIME_PER_STALL = 1000,
};

void quiet_watch_want_trim(struct quiet_watch *quiet_watch) {
    quiet_watch->is_wanted = true;
    quiet_watch->is_watching = false;
    quiet_watch->look_ns = 0;
}

static bool is_too_busy(const struct quiet_watch *quiet_watch, uint64_t now_ns) {
    return quiet_watch->busy_slices >= (now_ns < quiet_watch->costly_until_ns ? 1 : BUSY_SLICES);
}

struct quiet_watch_decision quiet_watch_decide(struct quiet_watch *quiet_watch, uint64_t now_ns,
                                               uint64_t idle_trim_ns, bool was_busy) {
    if (!quiet_watch->is_wanted || now_ns < quiet_watch->look_ns)
        return (struct quiet_watch_decision){QUIET_WATCH_WAIT,
                                             quiet_watch->is_wanted ? quiet_watch->look_ns : NEVER};
    quiet_watch->slices = quiet_watch->is_watching ? quiet_watch->slices + 1 : 0;
    quiet_watch->busy_slices = quiet_watch->is_watching ? quiet_watch->busy_slices + was_busy : 0;
    quiet_watch->is_watching = false;
    if (is_too_busy(quiet_watch, now_ns)) {
        quiet_watch->look_ns =
            now_ns + min_u64(max_u64(idle_trim_ns, SHORTEST_PAUSE_NS), LONGEST_PAUSE_NS);
        return (struct quiet_watch_decision){QUIET_WATCH_WAIT, quiet_watch->look_ns};
    }
    if (quiet_watch->slices == SLICES) {
        quiet_watch->is_wanted = false;
        return (struct quiet_watch_decision){QUIET_WATCH_TRIM, NEVER};
    }
    quiet_watch->is_watching = true;
    quiet_watch->look_ns = now_ns + min_u64(idle_trim_ns, LONGEST_WATCH_NS) / SLICES;
    return (struct quiet_watch_decision){QUIET_WATCH_WATCH, quiet_watch->look_ns};
}

void quiet_watch_note_trim(struct quiet_watch *quiet_watch, uint64_t began_ns, uint64_t ended_ns) {
    quiet_watch->costly_until_ns = ended_ns + TIME_PER_STALL * (ended_ns - began_ns);
}
