/* How long a trim may hold up the program while it waits for the GPU. Told the time; never reads a
 * clock.
 *
 * A wait that succeeds costs little, since the GPU was working meanwhile. A wait that times out may
 * have been for work that needs the program's next step, and then all of it was lost. So timeouts
 * are paid from a token bucket that fills at 1% of the elapsed time. A zeroed budget is full. */
#pragma once

#include "policy/units.h"

#define LONGEST_BUDGETED_WAIT_NS (100 * MILLISECOND)
/* Even an idle GPU needs a moment to complete an event. */
#define SHORTEST_BUDGETED_WAIT_NS (200 * MICROSECOND)

enum {
    ELAPSED_PER_LOST = 100
};

struct wait_budget {
    uint64_t full_at_ns;
};

static inline uint64_t wait_budget_ns(struct wait_budget budget, uint64_t now_ns) {
    uint64_t debt_ns = units_minus(budget.full_at_ns, now_ns) / ELAPSED_PER_LOST;
    return units_most(units_minus(LONGEST_BUDGETED_WAIT_NS, debt_ns), SHORTEST_BUDGETED_WAIT_NS);
}

static inline void wait_budget_note_timeout(struct wait_budget *budget, uint64_t now_ns,
                                            uint64_t lost_ns) {
    budget->full_at_ns =
        units_least(units_most(budget->full_at_ns, now_ns) + lost_ns * ELAPSED_PER_LOST,
                    now_ns + LONGEST_BUDGETED_WAIT_NS * ELAPSED_PER_LOST);
}
