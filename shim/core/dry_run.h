/* VRAMGOV_MODE=observe: what vramgov would have done, and the limit that it suggests. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/compiler.h"

/* Call after anything that can raise a peak. `is_request` counts an allocation that a limit could
 * refuse, so pass true only once for each allocation. */
NOINLINE void dry_run_sample(int device, bool is_request);

/* Both take the sum of all caches. */
void dry_run_note_cached(uint64_t bytes);
void dry_run_note_idle(uint64_t cached_bytes);

void dry_run_report(void);
