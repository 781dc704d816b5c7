/* Submitting fills. */
#include "tests/sim/driver/copy.h"

CUresult fill_from_parameters(const CUDA_MEMSET_NODE_PARAMS *fill, struct work *work) {
    REQUIRE(fill && (fill->elementSize == 1 || fill->elementSize == 2 || fill->elementSize == 4));
    *work =
        transfer_fill(fill->dst, fill->value, fill->elementSize, fill->height ? fill->width : 0);
    if (transfer_is_empty(work))
        return CUDA_SUCCESS;
    REQUIRE(fill->dst % fill->elementSize == 0);
    if (fill->height > 1) {
        REQUIRE(fill->pitch >= work->size && fill->pitch % fill->elementSize == 0);
        work->shape = (struct shape){.rows = fill->height, .layers = 1, .to_pitch = fill->pitch};
    }
    REQUIRE(transfer_is_possible(work, NULL, NULL));
    return CUDA_SUCCESS;
}

CUDA_MEMSET_NODE_PARAMS fill_to_parameters(const struct work *work) {
    return (CUDA_MEMSET_NODE_PARAMS){
        .dst = work->to,
        .pitch = work->shape.to_pitch,
        .value = work->value,
        .elementSize = work->value_size,
        .width = work->size / work->value_size,
        .height = work->shape.rows ? work->shape.rows : 1,
    };
}

/* A "synchronous" fill of device memory returns early too. */
static CUresult submit(CUDA_MEMSET_NODE_PARAMS fill, CUstream stream, bool is_async) {
    struct work work;
    TRY(stream_resolve(stream, &stream));
    TRY(fill_from_parameters(&fill, &work));
    if (transfer_is_empty(&work))
        return CUDA_SUCCESS;
    REQUIRE(transfer_is_possible(&work, stream->context, NULL));
    TRY(queue_submit(stream, work));
    bool waits = !is_async && !stream->capture &&
                 (host_is_pinned(work.to) || pointer_is_synchronous(work.to));
    return waits ? queue_wait_for_stream(stream) : CUDA_SUCCESS;
}

#define ROWS(to, pitch, value, width, height)                                                      \
    ((CUDA_MEMSET_NODE_PARAMS){to, pitch, value, sizeof(value), width, height})

CUresult sim_cuMemsetD8_v2(CUdeviceptr to, unsigned char value, size_t count) {
    return submit(ROWS(to, 0, value, count, 1), NULL, false);
}

CUresult sim_cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
    return submit(ROWS(to, 0, value, count, 1), stream, true);
}

CUresult sim_cuMemsetD2D8_v2(CUdeviceptr to, size_t pitch, unsigned char value, size_t width,
                             size_t height) {
    return submit(ROWS(to, pitch, value, width, height), NULL, false);
}

CUresult sim_cuMemsetD2D8Async(CUdeviceptr to, size_t pitch, unsigned char value, size_t width,
                               size_t height, CUstream stream) {
    return submit(ROWS(to, pitch, value, width, height), stream, true);
}

CUresult sim_cuMemsetD16_v2(CUdeviceptr to, unsigned short value, size_t count) {
    return submit(ROWS(to, 0, value, count, 1), NULL, false);
}

CUresult sim_cuMemsetD16Async(CUdeviceptr to, unsigned short value, size_t count, CUstream stream) {
    return submit(ROWS(to, 0, value, count, 1), stream, true);
}

CUresult sim_cuMemsetD2D16_v2(CUdeviceptr to, size_t pitch, unsigned short value, size_t width,
                              size_t height) {
    return submit(ROWS(to, pitch, value, width, height), NULL, false);
}

CUresult sim_cuMemsetD2D16Async(CUdeviceptr to, size_t pitch, unsigned short value, size_t width,
                                size_t height, CUstream stream) {
    return submit(ROWS(to, pitch, value, width, height), stream, true);
}

CUresult sim_cuMemsetD32_v2(CUdeviceptr to, unsigned value, size_t count) {
    return submit(ROWS(to, 0, value, count, 1), NULL, false);
}

CUresult sim_cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
    return submit(ROWS(to, 0, value, count, 1), stream, true);
}

CUresult sim_cuMemsetD2D32_v2(CUdeviceptr to, size_t pitch, unsigned value, size_t width,
                              size_t height) {
    return submit(ROWS(to, pitch, value, width, height), NULL, false);
}

CUresult sim_cuMemsetD2D32Async(CUdeviceptr to, size_t pitch, unsigned value, size_t width,
                                size_t height, CUstream stream) {
    return submit(ROWS(to, pitch, value, width, height), stream, true);
}
