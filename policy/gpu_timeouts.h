/* How long trims and moves may hold up the program while they wait for queued GPU work. The caller
 * supplies the time. A zeroed struct is ready. */
#pragma once

#include <stdint.h>

#include "base/units.h"

/* A trim's wait costs little if it succeeds, since the GPU was working meanwhile. A wait that times
 * out may have been for work that needs the program's next call, and is then all lost time. So
 * timeouts are paid from a token bucket that fills at 1% of the elapsed time. */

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

/* The timeout for queued work before spilled memory is restored. Work that runs from host memory is
 * slow, and would exceed the usual timeout every time. So the timeout grows if the work is still
 * running well after the submission gate has reopened. Work that is blocked on a call held at that
 * gate looks the same, but exceeds the longer timeout too. Growth then stops for 5 minutes. */

#define USUAL_TIMEOUT_NS (500 * MILLISECOND)

struct backoff {
    uint64_t longer_ns, longer_until_ns;
    uint64_t timeout_at_ns, futile_until_ns;
};

uint64_t backoff_timeout_ns(const struct backoff *backoff, uint64_t now_ns);

void backoff_note_timeout(struct backoff *backoff, uint64_t now_ns, uint64_t waited_ns);
void backoff_note_still_running(struct backoff *backoff, uint64_t now_ns);
