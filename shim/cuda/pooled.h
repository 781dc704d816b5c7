/* Allocating from a pool. What that costs is the pool's growth, which only the call shows, so the
 * most that it can be is reserved first. */
#pragma once

#include "shim/cuda/api.h"

CUresult pooled_allocate(PFN_cuMemAllocAsync_v11020 real, CUdeviceptr *out, size_t size,
                         CUstream stream);
CUresult pooled_allocate_from(PFN_cuMemAllocFromPoolAsync_v11020 real, CUdeviceptr *out,
                              size_t size, CUmemoryPool pool, CUstream stream);
