/* Ordinary device memory, and frees of every kind. */
#include "tests/sim/driver/sim.h"

enum {
    SMALL_ALIGNMENT = 512
};

CUresult sim_cuMemAlloc_v2(CUdeviceptr *out, size_t size) {
    CUcontext context;
    TRY(context_current(&context));
    REQUIRE(out && size > 0);
    TRY(capture_allows_unsafe_call());
    /* Small allocations share pages; larger ones take whole ones. */
    size_t alignment = size > MEBIBYTE ? LARGE_PAGE : SMALL_ALIGNMENT;
    struct region *region = region_create(REGION_PLAIN, size, alignment);
    if (!region)
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (device_take(context->device, round_up(size, alignment)) != CUDA_SUCCESS) {
        region_destroy(region);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    region->backing = backing_create(context->device, size, round_up(size, alignment));
    region->context = context;
    *out = region->base;
    return CUDA_SUCCESS;
}

CUresult sim_cuMemAllocPitch_v2(CUdeviceptr *out, size_t *pitch, size_t width, size_t height,
                                unsigned element_size) {
    REQUIRE(pitch && (element_size == 4 || element_size == 8 || element_size == 16));
    *pitch = round_up(width, SMALL_ALIGNMENT);
    return sim_cuMemAlloc_v2(out, *pitch * height);
}

static CUresult find_freeable(CUdeviceptr address, struct region **region) {
    *region = region_around(address);
    REQUIRE(*region && (*region)->base == address);
    REQUIRE((*region)->kind != REGION_RESERVATION && !(*region)->free_is_queued);
    return CUDA_SUCCESS;
}

static bool run_free(const struct work *work) {
    struct region *region = region_around(work->to);
    if (region && region->pool)
        pool_note_free_done(region);
    if (region)
        region_destroy(region);
    return true;
}

CUresult sim_cuMemFree_v2(CUdeviceptr address) {
    TRY(context_check());
    if (address == 0)
        return CUDA_SUCCESS;
    struct region *region;
    TRY(find_freeable(address, &region));
    TRY(capture_allows_unsafe_call());
    if (region->pool)
        pool_note_free(NULL, region);
    else if (option("CUDASIM_FREE_WAITS", true))
        TRY(queue_wait_for_context(region->context));
    run_free(&(struct work){.to = address});
    return CUDA_SUCCESS;
}

CUresult sim_cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    TRY(stream_resolve(stream, &stream));
    if (address == 0)
        return CUDA_SUCCESS;
    struct region *region;
    TRY(find_freeable(address, &region));
    REQUIRE(!stream->capture); /* a capture may free only what a graph allocated */
    TRY(capture_allows_use_of(stream));
    region->free_is_queued = true;
    if (region->pool)
        pool_note_free(stream, region);
    return queue_submit(stream, (struct work){.run = run_free, .to = address});
}
