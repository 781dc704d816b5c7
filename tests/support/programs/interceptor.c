/* Another preloaded library that stands in front of the driver. */
#include <cuda.h>

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size) {
    (void)size;
    *address = 0;
    return CUDA_ERROR_NOT_PERMITTED;
}
