#include "policy/allowance.h"

#include "policy/units.h"

/* vramgov's limits end in these bits, as no round number does. A program that saves the limit and
 * restores it later is then not taken to have chosen it. */
enum {
    MARK = 0x5a5,
    MARK_STEP = 0x1000,
};

uint64_t allowance_above(uint64_t ceiling_bytes) {
    uint64_t bytes;
    return __builtin_add_overflow(ceiling_bytes, ceiling_bytes / 2, &bytes) ? UNLIMITED : bytes;
}

uint64_t allowance_limit(const struct allowance *allowance, uint64_t most_bytes) {
    if (allowance->program_bytes <= most_bytes)
        return allowance->program_bytes;
    return most_bytes < MARK ? 0 : most_bytes - (most_bytes - MARK) % MARK_STEP;
}

void allowance_note_swap(struct allowance *allowance, uint64_t installed, uint64_t replaced) {
    if (replaced != allowance->installed_bytes)
        allowance->program_bytes = allowance_is_own(replaced) ? UNLIMITED : replaced;
    allowance->installed_bytes = installed;
}

bool allowance_is_own(uint64_t limit_bytes) {
    return limit_bytes % MARK_STEP == MARK;
}
