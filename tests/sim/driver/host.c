/* Pinned host memory, which queued copies read and write late. */
#include "tests/sim/driver/sim.h"

enum {
    HOST_PAGE = 4096
};

static struct pinned {
    void *start;
    size_t size;
    CUcontext context;
    bool is_registered; /* the program owns the bytes */
    struct pinned *prev, *next;
} * blocks;

static void add(struct pinned description) {
    struct pinned *block = new_object(sizeof *block);
    *block = description;
    device_take(ON_HOST, block->size);
    DL_APPEND(blocks, block);
}

static void destroy(struct pinned *block) {
    DL_DELETE(blocks, block);
    device_give_back(ON_HOST, block->size);
    if (!block->is_registered)
        free(block->start);
    free(block);
}

bool host_is_pinned(CUdeviceptr address) {
    const struct pinned *block = blocks;
    while (block && address - (CUdeviceptr)block->start >= block->size)
        block = block->next;
    return block != NULL;
}

void host_free_all_of(CUcontext context) {
    struct pinned *block, *next;
    DL_FOREACH_SAFE(blocks, block, next) {
        if (block->context == context)
            destroy(block);
    }
}

CUresult sim_cuMemHostAlloc(void **out, size_t size, unsigned flags) {
    (void)flags;
    CUcontext context;
    TRY(context_current(&context));
    TRY(capture_allows_unsafe_call());
    REQUIRE(out);
    if (posix_memalign(out, HOST_PAGE, size) != 0)
        return CUDA_ERROR_OUT_OF_MEMORY;
    add((struct pinned){*out, size, context});
    return CUDA_SUCCESS;
}

CUresult sim_cuMemAllocHost_v2(void **out, size_t size) {
    return sim_cuMemHostAlloc(out, size, 0);
}

CUresult sim_cuMemFreeHost(void *start) {
    TRY(context_check());
    TRY(capture_allows_unsafe_call());
    struct pinned *block;
    DL_SEARCH_SCALAR(blocks, block, start, start);
    REQUIRE(block && !block->is_registered);
    TRY(queue_wait_for_context(block->context));
    destroy(block);
    return CUDA_SUCCESS;
}

CUresult sim_cuMemHostRegister_v2(void *start, size_t size, unsigned flags) {
    (void)flags;
    CUcontext context;
    TRY(context_current(&context));
    TRY(capture_allows_unsafe_call());
    REQUIRE(start && size > 0);
    for (const struct pinned *block = blocks; block; block = block->next)
        if ((uintptr_t)start - (uintptr_t)block->start < block->size ||
            (uintptr_t)block->start - (uintptr_t)start < size)
            return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    add((struct pinned){start, size, context, .is_registered = true});
    return CUDA_SUCCESS;
}

CUresult sim_cuMemHostUnregister(void *start) {
    TRY(context_check());
    TRY(capture_allows_unsafe_call());
    struct pinned *block;
    DL_SEARCH_SCALAR(blocks, block, start, start);
    if (!block || !block->is_registered)
        return CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
    TRY(queue_wait_for_context(block->context));
    destroy(block);
    return CUDA_SUCCESS;
}

CUresult sim_cuMemHostGetDevicePointer_v2(CUdeviceptr *out, void *address, unsigned flags) {
    TRY(context_check());
    REQUIRE(out && flags == 0 && host_is_pinned((CUdeviceptr)address));
    *out = (CUdeviceptr)address;
    return CUDA_SUCCESS;
}
