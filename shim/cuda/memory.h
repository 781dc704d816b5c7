/* Plain, pitched and managed blocks, and the frees of every kind of address. */
#pragma once

#include "shim/cuda/api.h"

CUresult memory_allocate(PFN_cuMemAlloc_v3020 real, CUdeviceptr *out, size_t size);
CUresult memory_allocate_pitched(PFN_cuMemAllocPitch_v3020 real, CUdeviceptr *out, size_t *pitch,
                                 size_t width, size_t height, unsigned element);
CUresult memory_allocate_managed(PFN_cuMemAllocManaged_v6000 real, CUdeviceptr *out, size_t size,
                                 unsigned flags);

CUresult memory_free(PFN_cuMemFree_v3020 real, CUdeviceptr address);
CUresult memory_free_async(PFN_cuMemFreeAsync_v11020 real, CUdeviceptr address, CUstream stream);
