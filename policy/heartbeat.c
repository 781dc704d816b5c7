#include "policy/heartbeat.h"

#include "base/units.h"

#define RETRY_NS (10 * MILLISECOND)

enum {
    MAX_SETBACKS = 6
};

/* Keeps an earlier beat that is already planned. */
static void plan(struct heartbeat *heartbeat, uint64_t at_ns) {
    if (at_ns <= heartbeat->until_ns && at_ns < heartbeat->next_ns)
        heartbeat->next_ns = at_ns;
}

struct heartbeat heartbeat_start(uint64_t keep_alive_ns, uint64_t period_ns) {
    return (struct heartbeat){keep_alive_ns, period_ns, .submitted_ns = NEVER, .next_ns = NEVER};
}

void heartbeat_adjust(struct heartbeat *heartbeat, uint64_t now_ns, uint64_t keep_alive_ns,
                      uint64_t period_ns) {
    if (heartbeat->keep_alive_ns == keep_alive_ns && heartbeat->period_ns == period_ns)
        return;
    heartbeat->keep_alive_ns = keep_alive_ns;
    heartbeat->period_ns = period_ns;
    if (heartbeat->submitted_ns == NEVER)
        return;
    heartbeat->until_ns = add_sat(heartbeat->submitted_ns, keep_alive_ns);
    heartbeat->next_ns = NEVER;
    plan(heartbeat, add_sat(now_ns, period_ns));
}

void heartbeat_stop(struct heartbeat *heartbeat) {
    *heartbeat = heartbeat_start(heartbeat->keep_alive_ns, heartbeat->period_ns);
}

void heartbeat_note_submission(struct heartbeat *heartbeat, uint64_t now_ns) {
    heartbeat->submitted_ns = now_ns;
    heartbeat->until_ns = add_sat(now_ns, heartbeat->keep_alive_ns);
    heartbeat->setbacks = 0;
    plan(heartbeat, add_sat(now_ns, heartbeat->period_ns));
}

/* Memory pressure ends when memory is unwired, and the next beat would wire it again. So the wait
 * doubles with each beat that an idle program loses to pressure. */
static uint64_t wait_after(struct heartbeat *heartbeat, enum beat beat) {
    uint64_t wait_ns = heartbeat->period_ns;
    if (beat == BEAT_BLOCKED && wait_ns > RETRY_NS)
        return RETRY_NS;
    if (beat != BEAT_UNDER_PRESSURE)
        return wait_ns;
    heartbeat->setbacks += heartbeat->setbacks < MAX_SETBACKS;
    for (unsigned i = 0; i < heartbeat->setbacks; i++)
        wait_ns = add_sat(wait_ns, wait_ns);
    return wait_ns;
}

void heartbeat_note_beat(struct heartbeat *heartbeat, uint64_t now_ns, enum beat beat) {
    heartbeat->next_ns = NEVER;
    plan(heartbeat, add_sat(now_ns, wait_after(heartbeat, beat)));
}
