/* NVML's two questions about memory, answered as the driver's are. */
#pragma once

#include "shim/cuda/lookup.h"

/* Both are NULL if `symbol` is not one of the two. */
struct interception nvml_interception(const char *symbol);
