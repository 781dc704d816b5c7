/* Like WSL 2's libcuda.so.1, a front for the real driver. */
#include <cuda.h>

#include "tests/integration/faults/programs/stub.h"

CUresult cuInit(unsigned flags) {
    return IN_BACKEND(cuInit)(flags);
}

CUresult cuMemAlloc_v2(CUdeviceptr *out, size_t size) {
    return IN_BACKEND(cuMemAlloc_v2)(out, size);
}

CUresult cuMemFree_v2(CUdeviceptr address) {
    return IN_BACKEND(cuMemFree_v2)(address);
}
