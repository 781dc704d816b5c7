/* Managed memory. NVIDIA does not say when it becomes resident, so here it does at once, as far as
 * the card has room, and is never evicted. */
#include <unistd.h>

#include "tests/sim/driver/sim.h"

CUresult sim_cuMemAllocManaged(CUdeviceptr *out, size_t size, unsigned flags) {
    CUcontext context;
    TRY(context_current(&context));
    REQUIRE(out && size > 0 && (flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST));
    TRY(capture_allows_unsafe_call());
    size_t alignment = size > MEBIBYTE ? LARGE_PAGE : (size_t)getpagesize();
    struct region *region = region_create(REGION_MANAGED, size, alignment);
    if (!region)
        return CUDA_ERROR_OUT_OF_MEMORY;
    size_t resident = device_take_what_fits(context->device, memory_cost(size));
    region->backing = backing_create(context->device, size, resident);
    region->context = context;
    backing_expose_at(region->backing, region->base);
    *out = region->base;
    return CUDA_SUCCESS;
}
