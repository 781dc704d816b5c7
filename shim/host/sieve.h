/* Picks the requests that a hook looks at: every large one, and a small one after each 256 KiB
 * that a thread has asked for. The rest cost one addition and one comparison. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include "policy/hints.h"
#include "policy/units.h"

#define SIEVE_BYTES (256 * KIB)

extern _Thread_local size_t sieve_thread_bytes;
extern _Atomic size_t sieve_mesh_bytes;

static inline bool sieve_catches(size_t size) {
    sieve_thread_bytes += size;
    return UNLIKELY(sieve_thread_bytes >=
                    atomic_load_explicit(&sieve_mesh_bytes, memory_order_relaxed));
}

/* After a catch, one of these. The second leaves this thread's next request to be caught too. */
void sieve_restart(void);
void sieve_catch_next(void);

/* Has the program's next request caught, to learn whether there is one. */
void sieve_watch(void);
/* Whether there has been one since. */
bool sieve_has_seen_request(void);
