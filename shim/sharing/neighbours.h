/* Asks governed neighbours to give memory back, until a device's card has `free_bytes` free. The
 * device's account must be open. policy/plea.h bounds every wait. */
#pragma once

#include "policy/plea.h"

/* They may be even before vramgov governs, since the card may have no room for a context. */
bool neighbours_may_be_asked(void);

enum help {
    HELP_NOT_SOUGHT, /* there is nobody to ask */
    HELP_NOT_GIVEN,  /* but one may have freed memory, or ended, during the wait */
    HELP_GIVEN,
};

/* For a thread of the program, which waits. */
enum help neighbours_ask(int device, uint64_t free_bytes);
bool neighbours_hold_up_program(void);

/* The rest is for the worker, which must not wait, since it has others to answer. It makes one plea
 * at a time. */

void neighbours_begin_plea(int device, uint64_t free_bytes, enum plea_kind kind);
bool neighbours_are_being_asked(void);
bool neighbours_have_met_plea(void);
void neighbours_withdraw_plea(void);

/* Returns when to call again, or NEVER. */
uint64_t neighbours_tend(void);
