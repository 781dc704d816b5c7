/* Movable blocks that something outside the work gate can reach, or whose pages it remembers. */
#pragma once

#include "policy/placement.h"
#include "shim/cuda/api.h"

/* Each first brings the block to the device if it can. Any other address is left alone. */

/* Another process, device or driver is about to learn its pages. */
void exposure_before_export(CUdeviceptr address);
/* A texture or a tensor map is about to describe it. Host backing is untested with those. */
void exposure_before_descriptor(CUdeviceptr address);
void exposure_before_texture(const CUDA_RESOURCE_DESC *resource);

CUresult exposure_get_ipc_handle(PFN_cuIpcGetMemHandle_v4010 real, CUipcMemHandle *out,
                                 CUdeviceptr address);

/* After the current context has been given access to `peer`, which covers no virtual memory. On a
 * failure the access is taken back. */
CUresult exposure_after_peer_access(CUcontext peer);
bool exposure_has_peers(int device);
