/* Answers questions about an address in a movable block as the driver would for ordinary memory,
 * wherever the block is. Told that memory is the host's, a program would read it with the CPU. */
#pragma once

#include "shim/cuda/spill/movable.h"

CUresult disguise_get_range(struct movable_facts block, CUdeviceptr *base, size_t *size,
                            CUdeviceptr address);
CUresult disguise_get_attribute(struct movable_facts block, void *out,
                                CUpointer_attribute attribute, CUdeviceptr address);
CUresult disguise_get_attributes(struct movable_facts block, unsigned count,
                                 CUpointer_attribute *attributes, void **out, CUdeviceptr address);
