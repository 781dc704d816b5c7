/* When spill would leave memory on the host for want of the card, neighbours are asked first. Call
 * these in a context of the device. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* For the program's threads, which wait. True if there may now be more room. */
bool claim_for_allocation(int device, uint64_t bytes);

/* The rest is for the worker. Each submission earns a few pleas at most, so that idle neighbours do
 * not take the card from each other for ever. */
void claim_note_submission(void);

/* Inside the gate. True while neighbours are being asked for room to restore. */
bool claim_for_restore(int device);
/* Inside the gate. True if they are to be asked again shortly, even if no more work comes. */
bool claim_is_outstanding(int device);
