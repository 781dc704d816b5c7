#include "policy/allowance.h"

#include "policy/units.h"

uint64_t allowance_above(uint64_t ceiling_bytes) {
    uint64_t bytes;
    return __builtin_add_overflow(ceiling_bytes, ceiling_bytes / 2, &bytes) ? UNLIMITED : bytes;
}

/* One byte short, so that a program that chooses the same round number is still noticed. */
uint64_t allowance_limit(const struct allowance *allowance, uint64_t most_bytes) {
    if (allowance->program_bytes <= most_bytes)
        return allowance->program_bytes;
    return most_bytes > 0 ? most_bytes - 1 : 0;
}

uint64_t allowance_as_programs(const struct allowance *allowance, uint64_t limit_bytes) {
    if (limit_bytes == allowance->installed_bytes)
        return allowance->program_bytes;
    return limit_bytes == allowance->lent_bytes ? allowance->program_when_lent : limit_bytes;
}

void allowance_note_swap(struct allowance *allowance, uint64_t installed, uint64_t replaced) {
    uint64_t program_bytes = allowance_as_programs(allowance, replaced);
    bool was_vramgovs = allowance->installed_bytes != allowance->program_bytes;
    if (was_vramgovs && replaced != allowance->installed_bytes) {
        allowance->lent_bytes = allowance->installed_bytes;
        allowance->program_when_lent = allowance->program_bytes;
    }
    allowance->program_bytes = program_bytes;
    allowance->installed_bytes = installed;
}
