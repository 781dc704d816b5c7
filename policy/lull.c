#include "policy/lull.h"

#include "policy/units.h"

#define LONGEST_WATCH_NS (200 * MILLISECOND)
#define SHORTEST_PAUSE_NS SECOND
#define LONGEST_PAUSE_NS (5 * SECOND)

enum {
    SLICES = 10,
    /* A timer or a health check touches fewer. Twenty requests a second touch this many. */
    BUSY_SLICES = 4,
    /* A program that allocates at all is held up for at most one part in this many of the time. */
    TIME_PER_STALL = 1000,
};

void lull_want_trim(struct lull *lull) {
    lull->is_wanted = true;
    lull->is_watching = false;
    lull->look_ns = 0;
}

static bool is_too_busy(const struct lull *lull, uint64_t now_ns) {
    return lull->busy_slices >= (now_ns < lull->costly_until_ns ? 1 : BUSY_SLICES);
}

struct lull_decision lull_decide(struct lull *lull, uint64_t now_ns, uint64_t idle_trim_ns,
                                 bool was_busy) {
    if (!lull->is_wanted || now_ns < lull->look_ns)
        return (struct lull_decision){LULL_WAIT, lull->is_wanted ? lull->look_ns : NEVER};
    lull->slices = lull->is_watching ? lull->slices + 1 : 0;
    lull->busy_slices = lull->is_watching ? lull->busy_slices + was_busy : 0;
    lull->is_watching = false;
    if (is_too_busy(lull, now_ns)) {
        lull->look_ns =
            now_ns + units_least(units_most(idle_trim_ns, SHORTEST_PAUSE_NS), LONGEST_PAUSE_NS);
        return (struct lull_decision){LULL_WAIT, lull->look_ns};
    }
    if (lull->slices == SLICES) {
        lull->is_wanted = false;
        return (struct lull_decision){LULL_TRIM, NEVER};
    }
    lull->is_watching = true;
    lull->look_ns = now_ns + units_least(idle_trim_ns, LONGEST_WATCH_NS) / SLICES;
    return (struct lull_decision){LULL_WATCH, lull->look_ns};
}

void lull_note_trim(struct lull *lull, uint64_t began_ns, uint64_t ended_ns) {
    lull->costly_until_ns = ended_ns + TIME_PER_STALL * (ended_ns - began_ns);
}
