/* Copies between devices. Without peer access the driver stages such a copy for ordinary memory,
 * but for virtual memory only in the peer form, which names the contexts. */
#pragma once

#include <stdbool.h>

#include "shim/cuda/api.h"

struct crossing {
    CUcontext to, from;
};

/* Whether this copy needs the peer form because one side is a movable block. */
bool crossing_find(CUdeviceptr to, CUdeviceptr from, CUstream stream, struct crossing *sides);
