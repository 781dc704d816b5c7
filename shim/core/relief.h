/* Surrounds a call for which the card itself can run out of memory. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* What the call takes, as far as that is known. */
struct need {
    int account;    /* or ANY_DEVICE */
    uint64_t bytes; /* or 0 */
};

struct relief {
    struct need need;
    uint64_t trim_count; /* stats_trim_count(), from before the call */
    unsigned rounds, peer_requests, guesses;
};

/* After the call has run out: empties what it can, or else asks neighbours, or else spills, and
 * says whether memory has gone back since the call began, so that a retry may succeed. */
bool relief_seek(struct relief *relief);
void relief_end(struct relief relief);

/* From any thread's relief_seek to its relief_end. No free is cached meanwhile. */
bool relief_is_sought(void);
