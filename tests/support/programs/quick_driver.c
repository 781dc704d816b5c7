#include "tests/support/programs/quick_driver.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#include "tests/support/programs/check.h"

#define SIMULATED(symbol) ((__typeof__(&symbol))dlsym(RTLD_NEXT, #symbol))

enum {
    SLOTS = 1 << 18
};

/* As in NVIDIA's driver, blocks of up to 1 MiB share pages of 2 MiB. */
struct arena {
    CUdeviceptr base;
    unsigned slot_bits;
    uint32_t fresh, free_count, free_slots[SLOTS];
    size_t sizes[SLOTS];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct arena small, large;
static CUcontext only_context; /* NULL until memory is taken over */
static CUfunction idle_kernel;

void quick_driver_take_over_memory(void) {
    small.base = UINT64_C(1) << 45, small.slot_bits = 20;
    large.base = UINT64_C(1) << 46, large.slot_bits = 21;
    SUCCEEDS(SIMULATED(cuCtxGetCurrent)(&only_context));
}

void quick_driver_take_over_kernel(CUfunction kernel) {
    idle_kernel = kernel;
}

static struct arena *arena_at(CUdeviceptr address, uint32_t *slot) {
    struct arena *arena = address < large.base ? &small : &large;
    *slot = (address - arena->base) >> arena->slot_bits;
    return arena;
}

static CUresult allocate(CUdeviceptr *out, size_t size) {
    struct arena *arena = size <= MIB ? &small : &large;
    pthread_mutex_lock(&lock);
    uint32_t slot = arena->free_count > 0 ? arena->free_slots[--arena->free_count] : arena->fresh++;
    pthread_mutex_unlock(&lock);
    CHECK(slot < SLOTS);
    arena->sizes[slot] = size;
    *out = arena->base + ((CUdeviceptr)slot << arena->slot_bits);
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *out, size_t size) {
    return only_context ? allocate(out, size) : SIMULATED(cuMemAlloc_v2)(out, size);
}

/* Some governors make every allocation a managed one. */
CUresult cuMemAllocManaged(CUdeviceptr *out, size_t size, unsigned flags) {
    return only_context ? allocate(out, size) : SIMULATED(cuMemAllocManaged)(out, size, flags);
}

CUresult cuMemFree(CUdeviceptr address) {
    if (!only_context)
        return SIMULATED(cuMemFree_v2)(address);
    uint32_t slot;
    struct arena *arena = arena_at(address, &slot);
    pthread_mutex_lock(&lock);
    arena->free_slots[arena->free_count++] = slot;
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *which, void **out,
                                CUdeviceptr address) {
    if (!only_context)
        return SIMULATED(cuPointerGetAttributes)(count, which, out, address);
    uint32_t slot;
    const struct arena *arena = arena_at(address, &slot);
    for (unsigned i = 0; i < count; i++) {
        if (which[i] == CU_POINTER_ATTRIBUTE_CONTEXT)
            *(CUcontext *)out[i] = only_context;
        else if (which[i] == CU_POINTER_ATTRIBUTE_RANGE_SIZE)
            *(size_t *)out[i] = arena->sizes[slot];
        else
            return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *out) {
    if (!only_context)
        return SIMULATED(cuCtxGetCurrent)(out);
    *out = only_context;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *out) {
    if (!only_context)
        return SIMULATED(cuCtxGetDevice)(out);
    *out = 0;
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
    return only_context ? CUDA_SUCCESS : SIMULATED(cuCtxSynchronize)();
}

CUresult cuEventCreate(CUevent *out, unsigned flags) {
    if (!only_context)
        return SIMULATED(cuEventCreate)(out, flags);
    *out = (CUevent)&only_context;
    return CUDA_SUCCESS;
}

CUresult cuCtxRecordEvent(CUcontext context, CUevent event) {
    return only_context ? CUDA_SUCCESS : SIMULATED(cuCtxRecordEvent)(context, event);
}

CUresult cuEventQuery(CUevent event) {
    return only_context ? CUDA_SUCCESS : SIMULATED(cuEventQuery)(event);
}

CUresult cuEventDestroy(CUevent event) {
    return only_context ? CUDA_SUCCESS : SIMULATED(cuEventDestroy_v2)(event);
}

CUresult cuLaunchKernel(CUfunction kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **parameters, void **extra) {
    if (kernel == idle_kernel)
        return CUDA_SUCCESS;
    return SIMULATED(cuLaunchKernel)(kernel, grid_x, grid_y, grid_z, block_x, block_y, block_z,
                                     shared_bytes, stream, parameters, extra);
}
