/* How much room there is for a device's memory. What the card has free counts only on a thread
 * whose context is of that device. */
#pragma once

#include <stdint.h>

uint64_t space_on_card(int device); /* or UNLIMITED */
uint64_t space_under_both_limits(int device);
uint64_t space_under_hard_limit(int device);
uint64_t space_on_host(void);
uint64_t space_in_caches(int device);

uint64_t space_excess(int device); /* over the limits */
uint64_t space_shortfall(int device, uint64_t bytes);

/* The driver has had no memory for this. A card gives somewhat less than it reports as free. */
void space_note_refusal(int device, uint64_t bytes);

/* What the card has lately reported as free, but refused. */
uint64_t space_unusable(int device);
