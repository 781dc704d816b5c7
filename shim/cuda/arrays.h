/* Arrays. The driver tells an array's size only if it has no memory, so each is measured by such a
 * twin first. */
#pragma once

#include "shim/cuda/api.h"

CUresult arrays_create_2d(PFN_cuArrayCreate_v3020 real, CUarray *out,
                          const CUDA_ARRAY_DESCRIPTOR *shape);
CUresult arrays_create_3d(PFN_cuArray3DCreate_v3020 real, CUarray *out,
                          const CUDA_ARRAY3D_DESCRIPTOR *shape);
CUresult arrays_create_mipmapped(PFN_cuMipmappedArrayCreate_v5000 real, CUmipmappedArray *out,
                                 const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels);
