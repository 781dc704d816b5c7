/* Launches. The __cuda functions are what nvcc's generated code calls. */
#include "tests/sim/runtime/runtime.h"

enum {
    BLOCKS_PER_MULTIPROCESSOR = 2
};

static _Thread_local struct {
    dim3 grid, block;
    size_t shared_bytes;
    cudaStream_t stream;
} pushed;

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, void *stream) {
    pushed.grid = grid;
    pushed.block = block;
    pushed.shared_bytes = shared_bytes;
    pushed.stream = stream;
    return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared_bytes,
                                       cudaStream_t *stream) {
    *grid = pushed.grid;
    *block = pushed.block;
    *shared_bytes = pushed.shared_bytes;
    *stream = pushed.stream;
    return cudaSuccess;
}

/* CUDA 13's generated code launches a cudaKernel_t, which is the driver's CUkernel. What CUDA 12's
 * runtime passes is not published; a CUfunction here means that frameworks exercise both. */
static CUresult launch_handle(const void *kernel, CUfunction *out) {
    return CUDART_VERSION >= 13000 ? runtime_kernel(kernel, (CUkernel *)out)
                                   : runtime_function(kernel, out);
}

static CUresult launch(const void *kernel, dim3 grid, dim3 block, void **arguments,
                       size_t shared_bytes, cudaStream_t stream) {
    CUfunction handle;
    CUresult result = launch_handle(kernel, &handle);
    if (result != CUDA_SUCCESS)
        return result;
    return DRIVER(cuLaunchKernel, 4000)(handle, grid.x, grid.y, grid.z, block.x, block.y, block.z,
                                        (unsigned)shared_bytes, stream, arguments, NULL);
}

cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments,
                             size_t shared_bytes, cudaStream_t stream) {
    return IN_CONTEXT(launch(kernel, grid, block, arguments, shared_bytes, stream));
}

cudaError_t __cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments,
                               size_t shared_bytes, cudaStream_t stream) {
    return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *kernel,
                                void **arguments) {
    return cudaLaunchKernel(kernel, config->gridDim, config->blockDim, arguments,
                            config->dynamicSmemBytes, config->stream);
}

static CUresult set_attribute(const void *kernel, CUfunction_attribute which, int value) {
    CUfunction function;
    CUresult result = runtime_function(kernel, &function);
    return result == CUDA_SUCCESS ? DRIVER(cuFuncSetAttribute, 9000)(function, which, value)
                                  : result;
}

cudaError_t cudaFuncSetAttribute(const void *kernel, enum cudaFuncAttribute which, int value) {
    return IN_CONTEXT(set_attribute(kernel, (CUfunction_attribute)which, value));
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *out, const void *kernel) {
    (void)kernel;
    *out = (struct cudaFuncAttributes){
        .maxThreadsPerBlock = 1024, .numRegs = 32, .ptxVersion = 80, .binaryVersion = 80};
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, const void *kernel,
                                                                   int threads, size_t shared_bytes,
                                                                   unsigned flags) {
    (void)kernel, (void)threads, (void)shared_bytes, (void)flags;
    *blocks = BLOCKS_PER_MULTIPROCESSOR;
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, const void *kernel,
                                                          int threads, size_t shared_bytes) {
    return cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, kernel, threads,
                                                                  shared_bytes, 0);
}
