/* Modules and launches. A kernel takes its place in the stream, but its code is never run. */
#include "tests/sim/driver/sim.h"

enum {
    MOST_THREADS_PER_BLOCK = 1024
};

struct CUmod_st {
    struct CUfunc_st {
        char unused;
    } function;
};

CUresult sim_cuModuleLoadData(CUmodule *out, const void *image) {
    TRY(context_check());
    REQUIRE(out && image);
    *out = new_object(sizeof **out);
    return CUDA_SUCCESS;
}

CUresult sim_cuModuleLoadFatBinary(CUmodule *out, const void *binary) {
    return sim_cuModuleLoadData(out, binary);
}

CUresult sim_cuModuleUnload(CUmodule module) {
    REQUIRE(module);
    free(module);
    return CUDA_SUCCESS;
}

CUresult sim_cuModuleGetFunction(CUfunction *out, CUmodule module, const char *name) {
    REQUIRE(out && module && name);
    *out = &module->function;
    return CUDA_SUCCESS;
}

CUresult sim_cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    (void)attribute, (void)value;
    return function ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

/* Every kernel is a small one, built for this card. */
CUresult sim_cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
    static const int ATTRIBUTES[CU_FUNC_ATTRIBUTE_MAX] = {
        [CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = MOST_THREADS_PER_BLOCK,
        [CU_FUNC_ATTRIBUTE_NUM_REGS] = 32,
        [CU_FUNC_ATTRIBUTE_PTX_VERSION] = 80,
        [CU_FUNC_ATTRIBUTE_BINARY_VERSION] = 80,
    };
    if (!function)
        return CUDA_ERROR_INVALID_HANDLE;
    REQUIRE(value && attribute < CU_FUNC_ATTRIBUTE_MAX);
    *value = ATTRIBUTES[attribute];
    return CUDA_SUCCESS;
}

CUresult sim_cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                            unsigned block_x, unsigned block_y, unsigned block_z,
                            unsigned shared_bytes, CUstream stream, void **parameters,
                            void **extra) {
    (void)shared_bytes;
    TRY(stream_resolve(stream, &stream));
    if (!function)
        return CUDA_ERROR_INVALID_HANDLE;
    uint64_t threads = (uint64_t)block_x * block_y * block_z;
    REQUIRE(grid_x > 0 && grid_y > 0 && grid_z > 0);
    REQUIRE(threads > 0 && threads <= MOST_THREADS_PER_BLOCK && !(parameters && extra));
    return queue_submit(stream, (struct work){0});
}

CUresult sim_cuLaunchKernelEx(const CUlaunchConfig *launch, CUfunction function, void **parameters,
                              void **extra) {
    REQUIRE(launch);
    return sim_cuLaunchKernel(function, launch->gridDimX, launch->gridDimY, launch->gridDimZ,
                              launch->blockDimX, launch->blockDimY, launch->blockDimZ,
                              launch->sharedMemBytes, launch->hStream, parameters, extra);
}
