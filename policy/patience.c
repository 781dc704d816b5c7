#include "policy/patience.h"

#define LONGEST_NS (8 * SECOND)
#define WELL_AFTER_NS (50 * MILLISECOND)
#define LONGER_LASTS_NS (30 * SECOND)
#define FUTILE_LASTS_NS (300 * SECOND)

uint64_t patience_ns(const struct patience *patience, uint64_t now_ns) {
    bool is_longer = now_ns < patience->longer_until_ns && now_ns >= patience->futile_until_ns;
    return is_longer ? patience->longer_ns : USUAL_PATIENCE_NS;
}

void patience_note_timeout(struct patience *patience, uint64_t now_ns, uint64_t waited_ns) {
    patience->timeout_at_ns = now_ns;
    if (waited_ns >= 2 * USUAL_PATIENCE_NS)
        patience->futile_until_ns = now_ns + FUTILE_LASTS_NS;
}

void patience_note_still_running(struct patience *patience, uint64_t now_ns) {
    uint64_t since_ns = now_ns - patience->timeout_at_ns;
    if (since_ns < WELL_AFTER_NS)
        return;
    patience->longer_ns = units_least(2 * (USUAL_PATIENCE_NS + since_ns), LONGEST_NS);
    patience->longer_until_ns = now_ns + LONGER_LASTS_NS;
}
