/* The driver's stream-ordered pools. What a pool has reserved and nobody uses counts as cached. */
#pragma once

#include <stdint.h>

#include "shim/cuda/api.h"

void pools_note_allocation(CUdeviceptr address);
CUresult pools_destroy(PFN_cuMemPoolDestroy_v11020 real, CUmemoryPool handle);

/* A pool outlives the context that used it. */
void pools_forget_context(CUcontext context);

uint64_t pools_cached_bytes(void);

/* Trims the least recently used pools first. The program's release threshold is never changed. */
void pools_release(uint64_t bytes);
