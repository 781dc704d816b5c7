/* Counts of what vramgov has done, for the summary at exit. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "policy/ladder.h"

struct tally {
    _Atomic uint64_t driver_allocations;
    _Atomic uint64_t reuses;
    _Atomic uint64_t refusals;
    _Atomic uint64_t released_bytes[RUNG_COUNT];
};

extern struct tally tally;

void tally_log_summary(void);
