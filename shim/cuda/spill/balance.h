/* Brings spilled memory back, as policy/placement.h says, and holds the resident limit against
 * what has grown without asking. */
#pragma once

#include "policy/spill_timers.h"

/* One bounded step, inside the gate and in a context of the device. `guess_since_ns` is as in
 * struct placement_view. */
enum spill_outcome balance_step(int device, uint64_t guess_since_ns);

/* Whether more room, or less on the device, is still called for. */
bool balance_is_wanting(int device);

/* After the program has been given a movable block. */
void balance_note_demand(int device);
