/* Picks the requests that a hook examines: every large request, and a small request after each 256
 * KiB that a thread has asked for. The rest cost one addition and one comparison. */
#include <stdint.h>

#include "os/os.h"
#include "shim/backends/host/host.h"

/* A thread's first request is caught, since it may be one of vramgov's threads. */
_Thread_local size_t filter_thread_bytes = FILTER_BYTES;
_Atomic size_t filter_threshold_bytes = FILTER_BYTES;

void filter_restart(void) {
    filter_thread_bytes = 0;
    if (filter_threshold_bytes == 0 && !os_is_own_thread)
        filter_threshold_bytes = FILTER_BYTES;
}

void filter_catch_next(void) {
    filter_thread_bytes = FILTER_BYTES;
}

void filter_watch(void) {
    filter_threshold_bytes = 0;
}

bool filter_has_seen_request(void) {
    return filter_threshold_bytes != 0;
}
