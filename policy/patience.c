#include "policy/patience.h"

#include "policy/units.h"

#define USUAL_NS (500 * MILLISECOND)
#define LONGEST_NS (8 * SECOND)
#define WELL_AFTER_NS (50 * MILLISECOND)

uint64_t patience_ns(const struct patience *patience) {
    return USUAL_NS + patience->extra_ns;
}

void patience_note_wait(struct patience *patience, uint64_t waited_ns) {
    if (waited_ns < USUAL_NS)
        patience->extra_ns = 0;
}

void patience_note_timeout(struct patience *patience, uint64_t now_ns) {
    patience->timeout_at_ns = now_ns;
    patience->timeout_after_ns = patience_ns(patience);
}

void patience_note_still_running(struct patience *patience, uint64_t now_ns) {
    uint64_t since_ns = now_ns - patience->timeout_at_ns;
    if (since_ns >= WELL_AFTER_NS)
        patience->extra_ns =
            units_least(2 * (patience->timeout_after_ns + since_ns), LONGEST_NS) - USUAL_NS;
}
