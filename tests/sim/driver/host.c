/* Pinned host memory, which queued copies read and write late. */
#include "tests/sim/driver/sim.h"

enum {
    HOST_PAGE = 4096
};

static struct pinned {
    void *start;
    size_t size;
    CUcontext context;
    struct pinned *prev, *next;
} * blocks;

static void destroy(struct pinned *block) {
    DL_DELETE(blocks, block);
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
    struct pinned *block = new_object(sizeof *block);
    *block = (struct pinned){*out, size, .context = context};
    DL_APPEND(blocks, block);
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
    REQUIRE(block);
    TRY(queue_wait_for_context(block->context));
    destroy(block);
    return CUDA_SUCCESS;
}
