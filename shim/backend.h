/* What the core needs from a back end. A back end's hooks call shim/governor.h in return.
 *
 * The core calls these only from inside the gate, and holds no lock that a hook could want. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Cached memory that someone else holds, and a way to get it back. */
struct foreign_cache {
    uint64_t (*cached_bytes)(void);
    /* Best effort; may release more. UNLIMITED asks for everything. */
    void (*release)(uint64_t bytes);
};

struct backend {
    const char *name;

    /* What a block of this size costs the device. */
    uint64_t (*footprint)(uint64_t size);
    /* Waits until no queued work of `owner` can still use a freed block. */
    bool (*wait_for_work)(void *owner);
    /* Gives a block back to the driver. */
    bool (*release)(void *owner, uint64_t address);

    /* Makes the worker thread fit to call into a framework. False if that cannot be done now. */
    bool (*bind_thread)(void);
    void (*unbind_thread)(void);

    /* Why the libraries now loaded make reuse unsafe, or NULL. */
    const char *(*reuse_hazard)(void);

    struct foreign_cache pools;
};
