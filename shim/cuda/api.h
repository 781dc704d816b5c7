/* NVIDIA's declarations, with every variant under its own exported name. */
#pragma once

/* Without this, cuda.h renames cuMemAlloc to cuMemAlloc_v2 and so on, and hides older variants. */
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#include <cudaTypedefs.h>

/* Later drivers have more ways to begin a capture. A library that is built with older headers must
 * still see them, or it would trim in the middle of one. */
#if CUDA_VERSION < 13020
typedef struct CUstreamCigCaptureParams_st CUstreamCigCaptureParams;
typedef CUresult (*PFN_cuStreamBeginCaptureToCig_v13010)(CUstream, CUstreamCigCaptureParams *);
typedef CUresult (*PFN_cuStreamEndCaptureToCig_v13010)(CUstream);
typedef PFN_cuStreamBeginCaptureToCig_v13010 PFN_cuStreamBeginCaptureToCig_v13010_ptsz;
typedef PFN_cuStreamEndCaptureToCig_v13010 PFN_cuStreamEndCaptureToCig_v13010_ptsz;
#endif
#if CUDA_VERSION < 13030
typedef void (*CUgraphRecaptureCallback)(void); /* only passed on */
typedef CUresult (*PFN_cuStreamBeginRecaptureToGraph_v13030)(CUstream, CUstreamCaptureMode, CUgraph,
                                                             CUgraphRecaptureCallback, void *);
typedef PFN_cuStreamBeginRecaptureToGraph_v13030 PFN_cuStreamBeginRecaptureToGraph_v13030_ptsz;
#endif

/* And more ways to submit work, which would end spill if they had no hooks. */
#if CUDA_VERSION < 13020
typedef CUresult (*PFN_cuLaunchHostFunc_v13010)(CUstream, CUhostFn, void *, unsigned);
typedef CUresult (*PFN_cuMemcpyWithAttributesAsync_v13020)(CUdeviceptr, CUdeviceptr, size_t,
                                                           CUmemcpyAttributes *, CUstream);
typedef CUresult (*PFN_cuMemcpy3DWithAttributesAsync_v13020)(CUDA_MEMCPY3D_BATCH_OP *,
                                                             unsigned long long, CUstream);
typedef PFN_cuLaunchHostFunc_v13010 PFN_cuLaunchHostFunc_v13010_ptsz;
typedef PFN_cuMemcpyWithAttributesAsync_v13020 PFN_cuMemcpyWithAttributesAsync_v13020_ptsz;
typedef PFN_cuMemcpy3DWithAttributesAsync_v13020 PFN_cuMemcpy3DWithAttributesAsync_v13020_ptsz;
#endif
