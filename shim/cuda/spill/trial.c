#include "shim/cuda/spill/trial.h"

#include <string.h>

#include "shim/cuda/contexts.h"
#include "shim/cuda/driver.h"

enum {
    BLOCK_THREADS = 256,
    FILL_START = TRIAL_WORDS / 4,
    FILL_WORDS = TRIAL_WORDS / 2,
    FILL_VALUE = 0x5eed0000,
    ROWS = 2, /* the second of which crosses the middle */
    ROW_BYTES = 3 * 512,
};

struct counters {
    uint64_t wide_sum;
    uint32_t sum;
    float float_sum;
    uint32_t flag, winners;
};

extern const char probe_kernel_text[];

/* The workspace has a linear copy of the words, then a 2D copy, then the counters. */

static CUdeviceptr rows_of(const struct trial *trial) {
    return trial->workspace + TRIAL_BYTES;
}

static CUdeviceptr counters_of(const struct trial *trial) {
    return trial->workspace + 2 * TRIAL_BYTES;
}

CUresult trial_load_kernel(CUmodule *module, CUfunction *kernel) {
    RETURN_IF_FAILED(DRIVER_CALL(cuModuleLoadData, module, probe_kernel_text));
    return DRIVER_CALL(cuModuleGetFunction, kernel, *module, "vramgov_probe");
}

static CUresult compare(const struct trial *trial, CUdeviceptr address, const void *expected,
                        size_t size) {
    char found[TRIAL_BYTES];
    CUresult copied = /* both ways of saying where a copy goes */
        address == trial->words
            ? DRIVER_CALL(cuMemcpyDtoHAsync_v2, found, address, size, trial->stream)
            : DRIVER_CALL(cuMemcpyAsync, (CUdeviceptr)found, address, size, trial->stream);
    RETURN_IF_FAILED(DRIVER_CALL(cuStreamSynchronize, trial->stream));
    RETURN_IF_FAILED(copied);
    return memcmp(found, expected, size) == 0 ? CUDA_SUCCESS : WRONG_DATA;
}

CUresult trial_check_words(const struct trial *trial) {
    return compare(trial, trial->words, trial->expected, TRIAL_BYTES);
}

/* New words each time, so that nothing passes on what an earlier run has left. */
static CUresult begin(struct trial *trial) {
    static uint32_t seed;
    for (uint32_t i = 0; i < TRIAL_WORDS; i++)
        trial->expected[i] = seed = seed * 1664525 + 1013904223;
    RETURN_IF_FAILED(DRIVER_CALL(cuMemcpyHtoDAsync_v2, trial->words, trial->expected, TRIAL_BYTES,
                                 trial->stream));
    return DRIVER_CALL(cuMemsetD8Async, trial->workspace, 0, 3 * TRIAL_BYTES, trial->stream);
}

static CUresult conclude(struct trial *trial) {
    RETURN_IF_FAILED(DRIVER_CALL(cuStreamSynchronize, trial->stream));
    for (uint32_t i = 0; i < TRIAL_WORDS; i++)
        trial->expected[i] = i + (i - FILL_START < FILL_WORDS ? FILL_VALUE : trial->expected[i]);
    struct counters counters = {TRIAL_WORDS * 0x100000001, TRIAL_WORDS, TRIAL_WORDS, 1, 1};
    RETURN_IF_FAILED(trial_check_words(trial));
    RETURN_IF_FAILED(compare(trial, trial->workspace, trial->expected, TRIAL_BYTES));
    return compare(trial, counters_of(trial), &counters, sizeof counters);
}

CUresult trial_run(struct trial *trial) {
    CUdeviceptr counters = counters_of(trial);
    void *arguments[] = {&trial->words, &counters};
    CUDA_MEMCPY2D rows = {.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                          .srcDevice = trial->words,
                          .srcPitch = ROW_BYTES,
                          .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                          .dstDevice = rows_of(trial),
                          .dstPitch = ROW_BYTES,
                          .WidthInBytes = ROW_BYTES,
                          .Height = ROWS};
    RETURN_IF_FAILED(begin(trial));
    RETURN_IF_FAILED(DRIVER_CALL(cuMemsetD32Async, trial->words + 4 * FILL_START, FILL_VALUE,
                                 FILL_WORDS, trial->stream));
    RETURN_IF_FAILED(DRIVER_CALL(cuLaunchKernel, trial->kernel, TRIAL_WORDS / BLOCK_THREADS, 1, 1,
                                 BLOCK_THREADS, 1, 1, 0, trial->stream, arguments, NULL));
    RETURN_IF_FAILED(DRIVER_CALL(cuMemcpy2DAsync_v2, &rows, trial->stream));
    RETURN_IF_FAILED(DRIVER_CALL(cuMemcpyDtoDAsync_v2, trial->workspace, trial->words, TRIAL_BYTES,
                                 trial->stream));
    RETURN_IF_FAILED(conclude(trial));
    return compare(trial, rows_of(trial), trial->expected, ROWS * ROW_BYTES);
}

static CUresult add_nodes(const struct trial *trial, CUgraph graph) {
    CUdeviceptr words = trial->words, counters = counters_of(trial);
    void *arguments[] = {&words, &counters};
    CUDA_MEMSET_NODE_PARAMS fill = {words + 4 * FILL_START, 0, FILL_VALUE, 4, FILL_WORDS, 1};
    CUDA_KERNEL_NODE_PARAMS_v2 launch = {
        trial->kernel, TRIAL_WORDS / BLOCK_THREADS, 1, 1, BLOCK_THREADS, 1, 1, 0, arguments};
    CUDA_MEMCPY3D copy = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                          .srcDevice = words,
                          .srcPitch = TRIAL_BYTES,
                          .srcHeight = 1,
                          .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                          .dstDevice = trial->workspace,
                          .dstPitch = TRIAL_BYTES,
                          .dstHeight = 1,
                          .WidthInBytes = TRIAL_BYTES,
                          .Height = 1,
                          .Depth = 1};
    CUcontext context = contexts_current();
    CUgraphNode filled, launched, copied;
    RETURN_IF_FAILED(DRIVER_CALL(cuGraphAddMemsetNode, &filled, graph, NULL, 0, &fill, context));
    RETURN_IF_FAILED(DRIVER_CALL(cuGraphAddKernelNode_v2, &launched, graph, &filled, 1, &launch));
    return DRIVER_CALL(cuGraphAddMemcpyNode, &copied, graph, &launched, 1, &copy, context);
}

CUresult trial_instantiate(const struct trial *trial, CUgraphExec *executable) {
    CUgraph graph = NULL;
    RETURN_IF_FAILED(DRIVER_CALL(cuGraphCreate, &graph, 0));
    CUresult result = add_nodes(trial, graph);
    if (result == CUDA_SUCCESS)
        result = DRIVER_CALL(cuGraphInstantiateWithFlags, executable, graph, 0);
    DRIVER_CALL(cuGraphDestroy, graph);
    return result;
}

CUresult trial_replay(struct trial *trial, CUgraphExec executable) {
    RETURN_IF_FAILED(begin(trial));
    RETURN_IF_FAILED(DRIVER_CALL(cuGraphLaunch, executable, trial->stream));
    return conclude(trial);
}
