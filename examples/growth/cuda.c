#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>

#include "examples/growth/gpu.h"

static void check(CUresult result, const char *what) {
    if (result == CUDA_SUCCESS)
        return;
    fprintf(stderr, "growth: %s failed with CUDA error %d\n", what, (int)result);
    exit(EXIT_FAILURE);
}

const char *gpu_open(void) {
    static char name[128];
    CUdevice device;
    CUcontext context;
    check(cuInit(0), "cuInit");
    check(cuDeviceGet(&device, 0), "cuDeviceGet");
    check(cuDeviceGetName(name, sizeof name, device), "cuDeviceGetName");
    check(cuDevicePrimaryCtxRetain(&context, device), "cuDevicePrimaryCtxRetain");
    check(cuCtxSetCurrent(context), "cuCtxSetCurrent");
    return name;
}

gpu_memory gpu_allocate(size_t size) {
    CUdeviceptr address;
    CUresult result = cuMemAlloc(&address, size);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        return 0;
    check(result, "cuMemAlloc");
    return address;
}

void gpu_free(gpu_memory memory) {
    check(cuMemFree(memory), "cuMemFree");
}

void gpu_compute(gpu_memory memory, size_t size) {
    check(cuMemsetD8(memory, 0, size), "cuMemsetD8");
    check(cuStreamSynchronize(NULL), "cuStreamSynchronize");
}

long long gpu_used_bytes(void) {
    size_t available, total;
    check(cuMemGetInfo(&available, &total), "cuMemGetInfo");
    return (long long)(total - available);
}
