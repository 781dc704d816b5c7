/* The end of a movable block. Unmapping waits for nothing, so a freed block stays mapped until the
 * work that could use it is known to be over. Each of these takes any address in a reservation, and
 * answers as the driver would for ordinary memory. */
#pragma once

#include <stdbool.h>

#include "policy/hints.h"
#include "shim/cuda/spill/movable.h"

APART CUresult free_movable(CUdeviceptr address);
CUresult free_movable_in_stream(CUdeviceptr address, CUstream stream);

/* For a block that the work of its own context no longer uses. Call it inside the gate. */
CUresult free_cached_movable(CUdeviceptr address);

/* For a block that was never entered, and may be backed only in part. */
void free_unfinished(struct movable *block);

/* With the gate closed for the context's death. A sweep should follow. */
void free_blocks_of(CUcontext context);

/* Inside the gate: destroys the freed blocks whose work is over. */
void free_sweep(void);

/* Enters the gate itself. True if it could, and blocks are still waiting. */
bool free_sweep_if_open(void);

/* The same for a query, which must not wait for the GPU. */
void free_sweep_without_waiting(void);
