/* Allocating and freeing ordinary device memory. */
#pragma once

#include "shim/cuda/api.h"

CUresult memory_allocate(PFN_cuMemAlloc_v3020 real, CUdeviceptr *out, size_t size);
CUresult memory_free(PFN_cuMemFree_v3020 real, CUdeviceptr address);
CUresult memory_free_async(PFN_cuMemFreeAsync_v11020 real, CUdeviceptr address, CUstream stream);
CUresult memory_unmap(PFN_cuMemUnmap_v10020 real, CUdeviceptr address, size_t size);
CUresult memory_get_info(PFN_cuMemGetInfo_v3020 real, size_t *free_bytes, size_t *total_bytes);

/* The program has been given memory that vramgov never caches: at an address, or without one. */
void memory_note_other(CUdeviceptr address);
void memory_note_growth(void);
