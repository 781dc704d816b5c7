/* Asks governed neighbours to give memory back, until a device's card has `free_bytes` free. The
 * device's account must be open. policy/plea.h bounds every wait. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* They may be even before vramgov governs, since the card may have no room for a context. */
bool neighbours_may_be_asked(void);

/* For a thread of the program, which waits. True if there may now be room. */
bool neighbours_ask(int device, uint64_t free_bytes);
bool neighbours_hold_up_program(void);

/* The rest is for the worker, which must not wait, since it has others to answer. It makes one plea
 * at a time. `patience_ns` is for neighbours that are at work. */

void neighbours_begin_plea(int device, uint64_t free_bytes, uint64_t patience_ns);
bool neighbours_are_being_asked(void);
void neighbours_withdraw_plea(void);

/* Returns when to call again, or NEVER. */
uint64_t neighbours_tend(void);
