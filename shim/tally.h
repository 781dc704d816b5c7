/* Counts of what vramgov has done, for its report and the summary at exit. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "policy/budget.h"
#include "policy/ladder.h"

struct tally {
    _Atomic uint64_t refusals; /* that the program answers by trying again */
    _Atomic uint64_t refusals_at_limit[MOST_DEVICES];
    _Atomic uint64_t last_refused_bytes[MOST_DEVICES], last_refused_date_ns[MOST_DEVICES];
    _Atomic uint64_t released_bytes[RUNG_COUNT]; /* to the driver, by who had cached them */
    atomic_bool has_trimmed_framework;
    _Atomic uint64_t yielded_bytes;
    _Atomic uint64_t spilled_bytes, restored_bytes, born_spilled_bytes, moves, moves_put_off;
};

extern struct tally tally;

void tally_note_release(enum rung rung, uint64_t bytes);
uint64_t tally_released_bytes(void);

/* A cache has shrunk, whether or not the driver has the memory yet. Whoever was refused before the
 * count changed may try again. */
void tally_note_trim(enum rung rung);
uint64_t tally_trim_count(void);

void tally_log_summary(void);
