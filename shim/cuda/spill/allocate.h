/* Serves cuMemAlloc with a movable block. */
#pragma once

#include "shim/cuda/devices.h"

/* False, with nothing changed, if the driver should be asked for an ordinary block instead. */
bool allocate_movable(struct place place, CUdeviceptr *out, size_t size, CUresult *result);
