/* Copies in two and three dimensions, between pointers. */
#include "tests/sim/driver/copy.h"

/* One side of a CUDA_MEMCPY3D. */
struct operand {
    CUmemorytype type;
    const void *host;
    CUdeviceptr device;
    size_t x, y, z, pitch, height;
};

static CUresult locate(struct operand side, const CUDA_MEMCPY3D *copy, CUdeviceptr *address) {
    if (side.type == CU_MEMORYTYPE_ARRAY)
        return unsupported("a copy to or from an array");
    REQUIRE(side.type >= CU_MEMORYTYPE_HOST && side.type <= CU_MEMORYTYPE_UNIFIED);
    bool needs_height = copy->Depth > 1 || side.z > 0;
    bool needs_pitch = needs_height || copy->Height > 1 || side.y > 0;
    REQUIRE(side.pitch <= LARGEST_PITCH);
    REQUIRE(side.pitch >= side.x + copy->WidthInBytes || (side.pitch == 0 && !needs_pitch));
    REQUIRE(side.height >= side.y + copy->Height || (side.height == 0 && !needs_height));
    CUdeviceptr base = side.type == CU_MEMORYTYPE_HOST ? (CUdeviceptr)side.host : side.device;
    REQUIRE(base && (side.type != CU_MEMORYTYPE_DEVICE || !host_is_pageable(base)));
    *address = base + (side.z * side.height + side.y) * side.pitch + side.x;
    return CUDA_SUCCESS;
}

#define OPERAND(copy, side)                                                                        \
    (struct operand) {                                                                             \
        copy->side##MemoryType, copy->side##Host, copy->side##Device, copy->side##XInBytes,        \
            copy->side##Y, copy->side##Z, copy->side##Pitch, copy->side##Height                    \
    }

CUresult copy_from_parameters(const CUDA_MEMCPY3D *copy, struct work *work) {
    REQUIRE(copy && copy->srcLOD == 0 && copy->dstLOD == 0);
    *work = transfer_copy(0, 0, 0);
    if (copy->WidthInBytes == 0 || copy->Height == 0 || copy->Depth == 0)
        return CUDA_SUCCESS;
    TRY(locate(OPERAND(copy, dst), copy, &work->to));
    TRY(locate(OPERAND(copy, src), copy, &work->from));
    work->size = copy->WidthInBytes;
    if (copy->Height > 1 || copy->Depth > 1)
        work->shape = (struct shape){.rows = copy->Height,
                                     .layers = copy->Depth,
                                     .to_pitch = copy->dstPitch,
                                     .from_pitch = copy->srcPitch,
                                     .to_layer_pitch = copy->dstPitch * copy->dstHeight,
                                     .from_layer_pitch = copy->srcPitch * copy->srcHeight};
    REQUIRE(transfer_is_possible(work, NULL, NULL));
    return CUDA_SUCCESS;
}

CUDA_MEMCPY3D copy_to_parameters(const struct work *work) {
    struct shape shape = work->shape;
    if (shape.rows == 0)
        shape = (struct shape){.rows = 1, .layers = 1};
    return (CUDA_MEMCPY3D){
        .srcMemoryType = CU_MEMORYTYPE_UNIFIED,
        .srcDevice = work->from,
        .srcPitch = shape.from_pitch,
        .srcHeight = shape.from_pitch ? shape.from_layer_pitch / shape.from_pitch : 0,
        .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
        .dstDevice = work->to,
        .dstPitch = shape.to_pitch,
        .dstHeight = shape.to_pitch ? shape.to_layer_pitch / shape.to_pitch : 0,
        .WidthInBytes = work->size,
        .Height = shape.rows,
        .Depth = shape.layers,
    };
}

static CUresult copy_3d(const CUDA_MEMCPY3D *copy, CUstream stream, bool is_async) {
    struct work work;
    TRY(copy_from_parameters(copy, &work));
    return copy_submit(work, stream, is_async);
}

static CUresult copy_2d(const CUDA_MEMCPY2D *copy, CUstream stream, bool is_async) {
    REQUIRE(copy);
    CUDA_MEMCPY3D one_layer = {
        .srcXInBytes = copy->srcXInBytes,
        .srcY = copy->srcY,
        .srcMemoryType = copy->srcMemoryType,
        .srcHost = copy->srcHost,
        .srcDevice = copy->srcDevice,
        .srcPitch = copy->srcPitch,
        .dstXInBytes = copy->dstXInBytes,
        .dstY = copy->dstY,
        .dstMemoryType = copy->dstMemoryType,
        .dstHost = copy->dstHost,
        .dstDevice = copy->dstDevice,
        .dstPitch = copy->dstPitch,
        .WidthInBytes = copy->WidthInBytes,
        .Height = copy->Height,
        .Depth = 1,
    };
    return copy_3d(&one_layer, stream, is_async);
}

CUresult sim_cuMemcpy2D_v2(const CUDA_MEMCPY2D *copy) {
    return copy_2d(copy, NULL, false);
}

CUresult sim_cuMemcpy2DUnaligned_v2(const CUDA_MEMCPY2D *copy) {
    return copy_2d(copy, NULL, false);
}

CUresult sim_cuMemcpy2DAsync_v2(const CUDA_MEMCPY2D *copy, CUstream stream) {
    return copy_2d(copy, stream, true);
}

CUresult sim_cuMemcpy3D_v2(const CUDA_MEMCPY3D *copy) {
    return copy_3d(copy, NULL, false);
}

CUresult sim_cuMemcpy3DAsync_v2(const CUDA_MEMCPY3D *copy, CUstream stream) {
    return copy_3d(copy, stream, true);
}
