#include "policy/turnover.h"

#include <stdatomic.h>

#include "policy/units.h"

#define WORK_BYTES (4 * MIB)

static bool reaches_work(_Atomic uint64_t *total, uint64_t bytes) {
    if (atomic_fetch_add(total, bytes) + bytes < WORK_BYTES)
        return false;
    *total = 0;
    return true;
}

enum turnover_verdict turnover_add(struct turnover *turnover, uint64_t bytes, uint64_t now_ns) {
    if (now_ns >= turnover->second_began_ns + SECOND) {
        turnover->second_began_ns = now_ns;
        turnover->bytes_this_second = 0;
    }
    bool is_enough = reaches_work(&turnover->bytes_since_verdict, bytes);
    if (reaches_work(&turnover->bytes_this_second, bytes))
        return TURNOVER_WORK;
    return is_enough ? TURNOVER_TRICKLE : TURNOVER_TOO_LITTLE;
}
