/* Which limit to give a framework's cache, when the program can set that limit too.
 *
 * The only way to read the limit is to replace it, so each replacement tells whether the program
 * has changed it since the last. The lower of the two limits holds. The caller serialises access.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct allowance {
    uint64_t program_bytes; /* or the framework's default, or UNLIMITED */
    uint64_t installed_bytes;
};

#define ALLOWANCE_UNKNOWN                                                                          \
    { UINT64_MAX, UINT64_MAX }

/* A full cache turns away the buffer that was just freed, the one most likely to be wanted next.
 * So the framework's limit stands above the ceiling, and the oldest are trimmed down to that. */
uint64_t allowance_above(uint64_t ceiling_bytes);

/* The limit to install, so that the cache holds at most `most_bytes`. */
uint64_t allowance_limit(const struct allowance *allowance, uint64_t most_bytes);
void allowance_note_swap(struct allowance *allowance, uint64_t installed, uint64_t replaced);

/* Whether a limit is vramgov's and not the program's. */
bool allowance_is_own(uint64_t limit_bytes);
