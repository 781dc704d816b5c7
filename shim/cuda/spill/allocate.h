/* Serves cuMemAlloc with a movable block. */
#pragma once

#include "shim/cuda/devices.h"

/* False, with nothing changed, if the driver should be asked for an ordinary block instead. */
bool allocate_movable(struct place place, CUdeviceptr *out, size_t size, CUresult *result);

/* Lets freed blocks go, and says whether those that cannot yet take more than the room that is
 * left. The driver's own blocks need no such wait, so an ordinary one is then the better choice, if
 * it fits. */
bool allocate_is_backlogged(int device, uint64_t size);
