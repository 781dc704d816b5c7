#include "shim/host/observer.h"

#include <dlfcn.h>
#include <inttypes.h>

#include "policy/units.h"
#include "shim/host/beneath.h"
#include "shim/log.h"
#include "shim/os/linux.h"

/* struct mallinfo2, which the headers have only from glibc 2.33. */
struct heap_figures {
    size_t other[8], free_bytes, top_bytes;
};

static struct heap_figures (*measure_heap)(void);

void host_observer_prepare(void) {
    void *function = os_symbol(RTLD_NEXT, "mallinfo2");
    measure_heap = os_in_same_library(function, beneath()->malloc) ? function : NULL;
}

/* A server is usually ended by a signal, and then runs no destructor. */
void host_observer_note_idle(void) {
    static uint64_t reported_bytes;
    uint64_t kept_bytes = measure_heap ? measure_heap().free_bytes : 0;
    if (kept_bytes <= reported_bytes + reported_bytes / 8)
        return;
    reported_bytes = kept_bytes;
    LOG(LOG_INFO, "observe",
        "the idle program's allocator keeps %s of freed host memory, most of which vramgov would "
        "have released",
        units_size(kept_bytes).text);
}

void host_observer_report(uint64_t large_requests) {
    LOG(LOG_INFO, "observe", "vramgov would have served %" PRIu64 " large host blocks",
        large_requests);
}
