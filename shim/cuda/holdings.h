/* Memory that is known by a handle, is never cached, and dies with its context: arrays, pinned
 * host memory and imported memory. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "shim/cuda/api.h"

enum holding_kind {
    HOLDING_ARRAY,
    HOLDING_PINNED,
    HOLDING_IPC, /* each opening of one handle gives the same address, and needs its own close */
    HOLDING_EXTERNAL,
    HOLDING_KINDS,
};

/* Charges the bytes. False, with nothing charged, if there is no host memory. */
bool holdings_add(enum holding_kind kind, uint64_t handle, int account, uint64_t bytes,
                  CUcontext context);

/* Only what was added before `stamp`: the driver may have issued the handle again since. */
void holdings_remove(enum holding_kind kind, uint64_t handle, uint64_t stamp);
void holdings_forget_context(CUcontext context);

/* For the kinds that are only reported, in the current context. */
void holdings_note_pinned(const void *address, uint64_t bytes);
void holdings_note_ipc(CUdeviceptr address);
void holdings_note_external(CUexternalMemory memory, uint64_t bytes);
