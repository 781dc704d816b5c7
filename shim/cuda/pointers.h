/* Keeps the own cache out of sight when the program uses, asks about or shares an address:
 * a cached block is not there, and a reused one has the size that was asked for. */
#pragma once

#include "shim/cuda/api.h"

void pointers_before_use(CUdeviceptr address);

/* The driver promises a new identity for each allocation, so a block whose identity has been
 * handed out is never reused. */
void pointers_before_identity(CUdeviceptr address);

/* The same, where its pages are handed out too. */
void pointers_before_export(CUdeviceptr address);

CUresult pointers_get_range(PFN_cuMemGetAddressRange_v3020 real, CUdeviceptr *base, size_t *size,
                            CUdeviceptr address);
CUresult pointers_get_attribute(PFN_cuPointerGetAttribute_v4000 real, void *out,
                                CUpointer_attribute attribute, CUdeviceptr address);
CUresult pointers_get_attributes(PFN_cuPointerGetAttributes_v7000 real, unsigned count,
                                 CUpointer_attribute *attributes, void **out, CUdeviceptr address);
