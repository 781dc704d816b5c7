/* MLX's CUDA back end, on the simulated driver. The real one links NVIDIA's runtime statically, and
 * so cannot run there. */
#include <cuda.h>
#include <stdlib.h>

#include "tests/sim/mlx/mlx.h"

PUBLIC void eval(void (*graph)(void)) CORE("4evalESt6vectorINS0_5arrayESaIS2_EE");
PUBLIC bool has_cuda(void) CORE("2cu12is_availableEv");
PUBLIC const char *version(void) CORE("7versionEv");

static CUcontext context;

size_t device_start(void) {
    size_t free_bytes = 0, total_bytes = 0;
    cuInit(0);
    cuDevicePrimaryCtxRetain(&context, 0);
    cuCtxSetCurrent(context);
    cuMemGetInfo(&free_bytes, &total_bytes);
    return total_bytes;
}

void *device_allocate(size_t size) {
    CUdeviceptr address;
    return cuMemAllocAsync(&address, size, NULL) == CUDA_SUCCESS ? (void *)address : NULL;
}

void device_release(void *handle) {
    if (cuMemFreeAsync((CUdeviceptr)handle, NULL) != CUDA_SUCCESS)
        abort();
}

void device_set_wired(void *handle, bool is_wired) {
}

void eval(void (*graph)(void)) {
    graph();
    cuStreamSynchronize(NULL);
}

bool has_cuda(void) {
    return true;
}

const char *version(void) {
    const char *chosen = getenv("MLXSIM_VERSION");
    return chosen ? chosen : "0.32.5";
}
