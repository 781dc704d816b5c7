/* The host memory that a device would spill to. */
#pragma once

#include "shim/cuda/spill/ability.h"

/* Finds a kind that the driver really gives, and sets VRAMGOV_SPILL_LIMIT. Returns NULL, or else
 * what completes "spill is off, because ...". */
const char *host_site_examine(int device, struct ability *ability);

/* Sets VRAMGOV_SPILL_LIMIT anew, and returns it. */
uint64_t host_site_apply_limit(void);
