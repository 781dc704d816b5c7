/* Arrays and mipmapped arrays. They take memory, but have no contents. */
#include "tests/sim/driver/sim.h"

#define ARRAY_ALIGNMENT ((size_t)64 << 10)
#define LARGEST_EXTENT ((size_t)1 << 17)
#define MAPPED_LATER (CUDA_ARRAY3D_DEFERRED_MAPPING | CUDA_ARRAY3D_SPARSE)
#define HAS_LAYERS (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP)

enum {
    TILE_WIDTH_BYTES = 64,
    LEAST_TILE_ROWS = 8,
    MOST_TILE_ROWS = 128,
    DEEPEST = 16384,
    CUBE_FACES = 6,
};

static struct array {
    CUcontext context;
    bool is_mipmapped;
    unsigned flags;
    size_t size;
    struct backing *backing; /* its own, or what is mapped to it */
    struct array *prev, *next;
} * arrays;

static struct recycler recycler;

static CUresult channel_bytes(CUarray_format format, size_t *bytes) {
    switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
        *bytes = 1;
        return CUDA_SUCCESS;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
        *bytes = 2;
        return CUDA_SUCCESS;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
        *bytes = 4;
        return CUDA_SUCCESS;
    default:
        REQUIRE(format >= CU_AD_FORMAT_UNORM_INT_101010_2 && format <= CU_AD_FORMAT_SNORM_INT16X4);
        return unsupported("a packed, planar or compressed array format");
    }
}

static CUresult check_shape(const CUDA_ARRAY3D_DESCRIPTOR *shape) {
    REQUIRE(shape->NumChannels == 1 || shape->NumChannels == 2 || shape->NumChannels == 4);
    REQUIRE(shape->Width > 0 && shape->Width <= LARGEST_EXTENT);
    REQUIRE(shape->Height <= LARGEST_EXTENT && shape->Depth <= DEEPEST);
    REQUIRE(shape->Flags & HAS_LAYERS ? shape->Depth > 0 : shape->Height > 0 || shape->Depth == 0);
    if (shape->Flags & CUDA_ARRAY3D_CUBEMAP)
        REQUIRE(shape->Width == shape->Height && shape->Depth % CUBE_FACES == 0);
    return CUDA_SUCCESS;
}

static size_t extent_at(size_t extent, unsigned level) {
    return extent >> level > 0 ? extent >> level : 1;
}

static size_t padded_rows(size_t rows) {
    size_t tile = LEAST_TILE_ROWS;
    while (tile < rows && tile < MOST_TILE_ROWS)
        tile *= 2;
    return round_up(rows, tile);
}

static size_t padded_size(const CUDA_ARRAY3D_DESCRIPTOR *shape, size_t element, unsigned levels) {
    bool has_layers = shape->Flags & HAS_LAYERS;
    size_t extents = shape->Width | shape->Height | (has_layers ? 0 : shape->Depth);
    size_t size = 0;
    for (unsigned level = 0; level == 0 || (level < levels && extents >> level > 0); level++)
        size += round_up(extent_at(shape->Width, level) * element, TILE_WIDTH_BYTES) *
                padded_rows(extent_at(shape->Height, level)) *
                extent_at(shape->Depth, has_layers ? 0 : level);
    return round_up(size, ARRAY_ALIGNMENT);
}

static CUresult create(void **out, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels,
                       bool is_mipmapped) {
    CUcontext context;
    size_t channel = 0;
    TRY(context_current(&context));
    REQUIRE(out && shape);
    TRY(check_shape(shape));
    TRY(channel_bytes(shape->Format, &channel));
    TRY(capture_allows_unsafe_call());
    size_t size = padded_size(shape, channel * shape->NumChannels, levels);
    struct backing *backing = NULL;
    if (!(shape->Flags & MAPPED_LATER)) {
        TRY(device_take(context->device, memory_cost(size)));
        backing = backing_create(context->device, size, memory_cost(size));
    }
    struct array *array = *out = recycler_take(&recycler, sizeof *array);
    *array = (struct array){context, is_mipmapped, shape->Flags, size, backing};
    DL_APPEND(arrays, array);
    return CUDA_SUCCESS;
}

static CUresult find(const void *handle, bool is_mipmapped, struct array **array) {
    DL_FOREACH(arrays, *array) {
        if (*array == handle && (*array)->is_mipmapped == is_mipmapped)
            return CUDA_SUCCESS;
    }
    return CUDA_ERROR_INVALID_HANDLE;
}

static void discard(struct array *array) {
    if (array->backing)
        backing_release(array->backing);
    DL_DELETE(arrays, array);
    recycler_give(&recycler, array);
}

static CUresult destroy(const void *handle, bool is_mipmapped) {
    struct array *array;
    TRY(context_check());
    TRY(find(handle, is_mipmapped, &array));
    TRY(capture_allows_unsafe_call());
    discard(array);
    return CUDA_SUCCESS;
}

static CUresult requirements(CUDA_ARRAY_MEMORY_REQUIREMENTS *out, const void *handle,
                             bool is_mipmapped, CUdevice device) {
    struct array *array;
    TRY(device_check(device));
    TRY(find(handle, is_mipmapped, &array));
    REQUIRE(out && array->flags & CUDA_ARRAY3D_DEFERRED_MAPPING);
    *out = (CUDA_ARRAY_MEMORY_REQUIREMENTS){array->size, ARRAY_ALIGNMENT};
    return CUDA_SUCCESS;
}

void array_destroy_all_of(CUcontext context) {
    struct array *array, *next;
    DL_FOREACH_SAFE(arrays, array, next) {
        if (array->context == context)
            discard(array);
    }
}

CUresult sim_cuArray3DCreate_v2(CUarray *out, const CUDA_ARRAY3D_DESCRIPTOR *shape) {
    return create((void **)out, shape, 1, false);
}

CUresult sim_cuArrayCreate_v2(CUarray *out, const CUDA_ARRAY_DESCRIPTOR *flat) {
    REQUIRE(flat);
    CUDA_ARRAY3D_DESCRIPTOR shape = {flat->Width, flat->Height, 0, flat->Format, flat->NumChannels};
    return sim_cuArray3DCreate_v2(out, &shape);
}

CUresult sim_cuMipmappedArrayCreate(CUmipmappedArray *out, const CUDA_ARRAY3D_DESCRIPTOR *shape,
                                    unsigned levels) {
    return create((void **)out, shape, levels, true);
}

CUresult sim_cuArrayDestroy(CUarray array) {
    return destroy(array, false);
}

CUresult sim_cuMipmappedArrayDestroy(CUmipmappedArray array) {
    return destroy(array, true);
}

CUresult sim_cuArrayGetMemoryRequirements(CUDA_ARRAY_MEMORY_REQUIREMENTS *out, CUarray array,
                                          CUdevice device) {
    return requirements(out, array, false, device);
}

CUresult sim_cuMipmappedArrayGetMemoryRequirements(CUDA_ARRAY_MEMORY_REQUIREMENTS *out,
                                                   CUmipmappedArray array, CUdevice device) {
    return requirements(out, array, true, device);
}

/* `backing` is NULL for an unmap. */
static CUresult read_map_request(const CUarrayMapInfo *request, struct array **array,
                                 struct backing **backing) {
    *backing = NULL;
    bool is_mipmapped = request->resourceType == CU_RESOURCE_TYPE_MIPMAPPED_ARRAY;
    REQUIRE(is_mipmapped || request->resourceType == CU_RESOURCE_TYPE_ARRAY);
    TRY(find(request->resource.array, is_mipmapped, array));
    if ((*array)->flags & CUDA_ARRAY3D_SPARSE)
        return unsupported("mapping a sparse array");
    REQUIRE((*array)->flags & CUDA_ARRAY3D_DEFERRED_MAPPING && request->flags == 0);
    if (request->memOperationType == CU_MEM_OPERATION_TYPE_UNMAP)
        return CUDA_SUCCESS;
    REQUIRE(request->memOperationType == CU_MEM_OPERATION_TYPE_MAP);
    TRY(vmm_find(request->memHandle.memHandle, backing));
    REQUIRE((*backing)->device >= 0 && request->deviceBitMask == 1U << (*backing)->device);
    REQUIRE(request->offset % ARRAY_ALIGNMENT == 0);
    REQUIRE(request->offset + (*array)->size <= (*backing)->size);
    return CUDA_SUCCESS;
}

static bool run_release(const struct work *work) {
    backing_release(work->object);
    return true;
}

/* What was mapped before is let go in stream order. */
CUresult sim_cuMemMapArrayAsync(CUarrayMapInfo *requests, unsigned count, CUstream stream) {
    struct array *array;
    struct backing *backing = NULL;
    TRY(stream_resolve(stream, &stream));
    REQUIRE(requests && count > 0);
    TRY(capture_allows_use_of(stream));
    for (unsigned i = 0; i < count; i++)
        TRY(read_map_request(&requests[i], &array, &backing));
    for (unsigned i = 0; i < count; i++) {
        TRY(read_map_request(&requests[i], &array, &backing));
        if (backing)
            backing->references++;
        if (array->backing)
            queue_submit(stream, (struct work){.run = run_release, .object = array->backing});
        array->backing = backing;
    }
    return CUDA_SUCCESS;
}
