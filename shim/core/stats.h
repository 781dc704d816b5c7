/* Counts of what vramgov has done, for its report and the summary at exit. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "policy/budget.h"
#include "policy/reclaim_order.h"

struct stats {
    _Atomic uint64_t refusals; /* that the program answers by trying again */
    _Atomic uint64_t refusals_at_limit[MAX_DEVICES];
    _Atomic uint64_t last_refused_bytes[MAX_DEVICES], last_refused_date_ns[MAX_DEVICES];
    _Atomic uint64_t released_bytes[TIER_COUNT]; /* to the driver, by who had cached them */
    atomic_bool has_trimmed_framework;
    _Atomic uint64_t yielded_bytes;
    _Atomic uint64_t spilled_bytes, restored_bytes, born_spilled_bytes, moves, moves_put_off;
};

extern struct stats stats;

void stats_note_release(enum tier tier, uint64_t bytes);
uint64_t stats_released_bytes(void);

/* A cache has shrunk, whether or not the driver has the memory yet. Whoever was refused before the
 * count changed may try again. */
void stats_note_trim(enum tier tier);
uint64_t stats_trim_count(void);

void stats_log_summary(void);
