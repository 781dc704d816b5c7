/* A green context has a handle of its own, but is a part of its device's primary context. What is
 * allocated in it lives and dies with the primary, and a wait on the primary covers its work. */
#pragma once

#include "shim/cuda/api.h"

CUresult green_create(PFN_cuGreenCtxCreate_v12040 real, CUgreenCtx *out,
                      CUdevResourceDesc resources, CUdevice device, unsigned flags);
CUresult green_destroy(PFN_cuGreenCtxDestroy_v12040 real, CUgreenCtx green);

/* The primary context if `context` is green, and otherwise `context` itself. */
CUcontext green_owner_of(CUcontext context);
