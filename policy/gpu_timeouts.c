#include "policy/gpu_timeouts.h"

#include "base/units.h"

#define LONGEST_NS (8 * SECOND)
#define WELL_AFTER_NS (50 * MILLISECOND)
#define LONGER_LASTS_NS (30 * SECOND)
#define FUTILE_LASTS_NS (300 * SECOND)

uint64_t backoff_timeout_ns(const struct backoff *backoff, uint64_t now_ns) {
    bool is_longer = now_ns < backoff->longer_until_ns && now_ns >= backoff->futile_until_ns;
    return is_longer ? backoff->longer_ns : USUAL_TIMEOUT_NS;
}

void backoff_note_timeout(struct backoff *backoff, uint64_t now_ns, uint64_t waited_ns) {
    backoff->timeout_at_ns = now_ns;
    if (waited_ns >= 2 * USUAL_TIMEOUT_NS)
        backoff->futile_until_ns = now_ns + FUTILE_LASTS_NS;
}

void backoff_note_still_running(struct backoff *backoff, uint64_t now_ns) {
    uint64_t since_ns = now_ns - backoff->timeout_at_ns;
    if (since_ns < WELL_AFTER_NS)
        return;
    backoff->longer_ns = min_u64(2 * (USUAL_TIMEOUT_NS + since_ns), LONGEST_NS);
    backoff->longer_until_ns = now_ns + LONGER_LASTS_NS;
}
