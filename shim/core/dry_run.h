/* VRAMGOV_MODE=observe: what vramgov would have done, and the limit that it suggests. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/compiler.h"

/* After anything that can raise a peak. `is_request` counts it as an allocation that a limit could
 * refuse, and is true only once for each. */
NOINLINE void dry_run_sample(int device, bool is_request);

/* Both take all caches together. */
void dry_run_note_cached(uint64_t bytes);
void dry_run_note_idle(uint64_t cached_bytes);

void dry_run_report(void);
