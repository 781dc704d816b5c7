/* Host memory is governed beside any GPU: it starts, idles and forks by itself, and shares the
 * worker, the log and the ceiling. Its back end is in libvramgov-host.so alone. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "shim/os/os.h"

struct host_usage {
    uint64_t live_bytes, cached_bytes, peak_bytes;
    uint64_t released_bytes; /* so far */
    bool is_known;           /* false where the next allocator serves everything */
};

/* Two builds of vramgov may meet here, so a change needs a new version in the name below. */
struct host_backend {
    /* For the worker. The first evicts down to this much, and keeps no more from then on. */
    void (*hold)(uint64_t most_cached_bytes);
    /* Empties the cache and trims the next allocator. False if that cannot be done just now. */
    bool (*trim)(const char *why);
    /* The same, except that the next allocator is trimmed later, once it is not in use. */
    bool (*trim_when_idle)(void);
    uint64_t (*tend)(void); /* returns when to call again */
    struct host_usage (*measure)(void);
    /* At exit, once the program has worked. */
    void (*conclude)(void);
};

struct host_core {
    /* Restarts the idle timer. The first call starts governing. It may start the worker. */
    void (*note_work)(void);
    /* Whether the idle timer is running. */
    bool (*will_trim)(void);
    /* Whether this is a thread of vramgov's that runs no code of a driver or a framework. */
    bool (*is_own_thread)(void);
    /* Ends the worker until there is new work. False if there is none, or a GPU needs it. */
    bool (*dismiss_worker)(void);
};

/* Exported, so that the first vramgov in a process governs all of it. NULL if that one has a host
 * back end already. A Mac has no host library, and its dylib exports nothing. */
#ifndef __APPLE__
OS_EXPORT
#endif
const struct host_core *vramgov_adopt_host_v2(const struct host_backend *backend);

/* The rest does nothing without a host back end. */

bool host_memory_is_adopted(void);

/* The rest is for the worker. */

/* Returns when to call again. */
uint64_t host_memory_tend(bool *has_worked);
void host_memory_trim_soon(void);

/* These act at once. */
void host_memory_hold_ceiling(void);
void host_memory_trim(const char *why);

/* False, with nothing measured, unless the program has worked on blocks that vramgov serves. */
bool host_memory_measure(struct host_usage *usage);

/* Whether the main thread has ended. The process then ends with its last thread, whichever that is.
 */
bool host_memory_is_headless(void);
