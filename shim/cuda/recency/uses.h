/* The addresses that a piece of work names. Call these only for work that the driver has accepted,
 * and so with arguments that are sound. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "shim/cuda/api.h"

/* Where the addresses go: into a graph's list for its launches, or with no `take` to the touches.
 */
struct uses {
    void (*take)(const struct uses *uses, uint64_t address);
    uint64_t now_ns;
    void *list;
    CUgraphNode node;
};

/* Whether anything depends on recency or on knowing of submissions. This never changes. */
bool uses_are_wanted(void);

/* Whether there is memory to find among a launch's arguments, and they can be read safely. */
bool uses_are_worth_reading(void);

/* For work that has just been submitted. False if there is nothing to note. */
bool uses_begin(struct uses *uses);

void uses_of_address(const struct uses *uses, CUdeviceptr address);
void uses_of_addresses(const struct uses *uses, const CUdeviceptr *addresses, size_t count);

/* `kernel` is a CUfunction or a CUkernel. */
void uses_of_launch(const struct uses *uses, void *kernel, void **parameters, void **extra);
void uses_of_launches(const struct uses *uses, const CUDA_LAUNCH_PARAMS *launches, unsigned count);

void uses_of_batch(const struct uses *uses, const CUDA_MEMCPY3D_BATCH_OP *copies, size_t count);
void uses_of_stream_operations(const struct uses *uses, const CUstreamBatchMemOpParams *operations,
                               unsigned count);

/* For the 2D, 3D and peer forms, which have these fields in common. */
#define USES_OF_SHAPED_COPY(uses, copy)                                                            \
    (uses_of_side(uses, (copy)->srcMemoryType, (copy)->srcDevice),                                 \
     uses_of_side(uses, (copy)->dstMemoryType, (copy)->dstDevice))
void uses_of_side(const struct uses *uses, CUmemorytype type, CUdeviceptr address);
