/* Waits for the GPU without ever blocking in the driver. Call these with the moves' lock, and with
 * no capture open. */
#pragma once

#include <stdbool.h>

#include "policy/budget.h"
#include "shim/cuda/api.h"

struct drain_scope {
    int device;       /* or ANY_DEVICE */
    CUcontext spared; /* or NULL */
};

/* For a move, since any context can copy from any block. */
#define ALL_WORK ((struct drain_scope){ANY_DEVICE})

/* A persistent kernel never ends, and a wait on a value may need a call that is held at the gate.
 * The second may be later, and is for bringing memory back. */
uint64_t drain_deadline_ns(void);
uint64_t drain_late_deadline_ns(void);

/* Until the work that is queued now has run. Gives CUDA_ERROR_NOT_READY at the deadline, and at
 * once while the work that outlasted an earlier deadline is still running. It gives up, with
 * another error, for a capture, a context's death or exit. */
CUresult drain(struct drain_scope scope, uint64_t deadline_ns);

/* Only the latter check. */
CUresult drain_check_earlier(struct drain_scope scope);

/* These two need no lock. */
bool drain_is_blocked(void); /* by that earlier work, when last checked */
uint64_t drain_last_wait_ns(void);

void drain_forget_context(CUcontext context);
