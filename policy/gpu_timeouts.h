/* How long a trim may hold up the program while it waits for the GPU. Told the time; never reads a
 * clock.
 *
 * A wait that succeeds costs little, since the GPU was working meanwhile. A wait that times out may
 * have been for work that needs the program's next step, and then all of it was lost. So timeouts
 * are paid from a token bucket that fills at 1% of the elapsed time. A zeroed budget is full. */
#pragma once

#include <stdint.h>

#include "base/units.h"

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
    uint64_t debt_ns = sub_sat(budget.full_at_ns, now_ns) / ELAPSED_PER_LOST;
    return max_u64(sub_sat(LONGEST_BUDGETED_WAIT_NS, debt_ns), SHORTEST_BUDGETED_WAIT_NS);
}

static inline void wait_budget_note_timeout(struct wait_budget *budget, uint64_t now_ns,
                                            uint64_t lost_ns) {
    budget->full_at_ns = min_u64(max_u64(budget->full_at_ns, now_ns) + lost_ns * ELAPSED_PER_LOST,
                                 now_ns + LONGEST_BUDGETED_WAIT_NS * ELAPSED_PER_LOST);
}

/* How long the program waits for queued work before memory comes back. Told the time; never reads
 * a clock.
 *
 * Work that runs from host memory is slow, and would outlast the usual wait every time. So work
 * that runs on well after the gate has opened again earns a longer one. Work that needs a call
 * which is held at the gate can look the same, and is known by its outlasting that wait too. A
 * zeroed struct is ready. */

#define USUAL_TIMEOUT_NS (500 * MILLISECOND)

struct backoff {
    uint64_t longer_ns, longer_until_ns;
    uint64_t timeout_at_ns, futile_until_ns;
};

uint64_t backoff_timeout_ns(const struct backoff *backoff, uint64_t now_ns);

void backoff_note_timeout(struct backoff *backoff, uint64_t now_ns, uint64_t waited_ns);
void backoff_note_still_running(struct backoff *backoff, uint64_t now_ns);
