/* Virtual memory. A handle is charged to the place in its properties, from its creation until its
 * last reference and its last mapping are gone. */
#pragma once

#include <stdint.h>

#include "shim/cuda/api.h"

CUresult virtual_create(PFN_cuMemCreate_v10020 real, CUmemGenericAllocationHandle *out, size_t size,
                        const CUmemAllocationProp *properties, unsigned long long flags);
CUresult virtual_import(PFN_cuMemImportFromShareableHandle_v10020 real,
                        CUmemGenericAllocationHandle *out, void *shared,
                        CUmemAllocationHandleType type);
CUresult virtual_retain(PFN_cuMemRetainAllocationHandle_v11000 real,
                        CUmemGenericAllocationHandle *out, void *address);
CUresult virtual_release(PFN_cuMemRelease_v10020 real, CUmemGenericAllocationHandle handle);

CUresult virtual_map(PFN_cuMemMap_v10020 real, CUdeviceptr address, size_t size, size_t offset,
                     CUmemGenericAllocationHandle handle, unsigned long long flags);
CUresult virtual_unmap(PFN_cuMemUnmap_v10020 real, CUdeviceptr address, size_t size);

/* A handle that has been mapped into an array stays charged until that array is destroyed. */
CUresult virtual_map_arrays(PFN_cuMemMapArrayAsync_v11010 real, CUarrayMapInfo *changes,
                            unsigned count, CUstream stream);
void virtual_forget_array(uint64_t array);
