/* Waits for the GPU without ever blocking in the driver. Call these with the moves' lock, and with
 * no capture open. */
#pragma once

#include <stdint.h>

#include "policy/units.h"
#include "shim/cuda/api.h"

/* A persistent kernel never ends, and a wait on a value may need a call that is held at the gate.
 */
#define DRAIN_PATIENCE_NS (500 * MILLISECOND)

/* Until all the work that is queued now has run, in every context but `spared`, which may be NULL.
 * Any context can copy from any block. Gives CUDA_ERROR_NOT_READY at the deadline, and at once
 * while the work that outlasted an earlier deadline is still running. */
CUresult drain(CUcontext spared, uint64_t deadline_ns);

/* Only the latter check. */
CUresult drain_check_earlier(CUcontext spared);

void drain_forget_context(CUcontext context);
