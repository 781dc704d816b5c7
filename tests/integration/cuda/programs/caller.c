/* Calls an export without linking to the driver, so that the driver may be absent or too old. */
#include <cuda.h>

int call_mem_alloc_async(void) {
    CUdeviceptr block;
    return cuMemAllocAsync(&block, 1, NULL);
}
