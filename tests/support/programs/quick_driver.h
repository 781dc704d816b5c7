/* A driver that costs almost nothing, so that a benchmark sees the governor alone. It stands in
 * front of the simulator, which answers everything else, and everything at first. */
#pragma once

#include <cuda.h>

/* From now on, allocations are only numbers, and all threads have the caller's context. */
void quick_driver_take_over_memory(void);

/* From now on, launching this kernel does nothing. */
void quick_driver_take_over_kernel(CUfunction kernel);
