/* VRAMGOV_LIMIT: making room for an allocation, or refusing it. Hold no lock when calling these. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/compiler.h"
#include "config/settings.h"

enum {
    /* Ends the retries even if other threads keep taking the room that was made. */
    LIMIT_MAX_ROUNDS = 64
};

/* Whether any device has a limit, and vramgov is to hold it. */
bool limit_is_enforced(void);

/* False if limit_admit would do nothing that matters, so that a hot path may leave it out. */
bool limit_needs_reservations(int device);

/* Warns of each limit for a device that the process has not used so far. Makes no driver call. */
void limit_check_use(settings_complaint_fn *complain);

/* Reserves `bytes`, going down the ladder if need be. On false the refusal has been logged. */
bool limit_admit(int device, uint64_t bytes);

/* The parts of limit_admit, for a caller that reserves by itself. The first two say whether
 * another attempt is worth making. */
COLD bool limit_spill_for(int device, uint64_t bytes);
COLD bool limit_make_room(int device, uint64_t bytes);
COLD void limit_note_refusal(int device, uint64_t bytes);
