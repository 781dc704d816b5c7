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
