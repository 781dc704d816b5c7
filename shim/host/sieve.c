#include "shim/host/sieve.h"

#include "shim/os/os.h"

/* A thread's first request is caught, since it may be one of vramgov's threads. */
_Thread_local size_t sieve_thread_bytes = SIEVE_BYTES;
_Atomic size_t sieve_mesh_bytes = SIEVE_BYTES;

void sieve_restart(void) {
    sieve_thread_bytes = 0;
    if (sieve_mesh_bytes == 0 && !os_is_own_thread)
        sieve_mesh_bytes = SIEVE_BYTES;
}

void sieve_catch_next(void) {
    sieve_thread_bytes = SIEVE_BYTES;
}

void sieve_watch(void) {
    sieve_mesh_bytes = 0;
}

bool sieve_has_seen_request(void) {
    return sieve_mesh_bytes != 0;
}
