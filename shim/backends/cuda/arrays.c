/* CUDA arrays. The driver reports an array's size only if the array has no memory, so each is first
 * measured by creating a deferred-mapping array of the same shape. */
#include <stdint.h>

#include "base/units.h"
#include "shim/backends/cuda/driver/api.h"
#include "shim/backends/cuda/driver/driver.h"
#include "shim/backends/cuda/hooks.h"
#include "shim/core/device.h"
#include "shim/core/quota.h"
#include "shim/runtime/gate.h"

/* A generous guess at the tile that an array is padded to. */
enum {
    TILE_WIDTH_BYTES = 512,
    FEWEST_ROWS = 8,
    TILE_ROWS = 256,
    TILE_SLICES = 32,
    LARGEST_CHANNEL_BYTES = 4,
};

struct request {
    enum {
        TWO_D,
        THREE_D,
        MIPMAPPED,
    } kind;
    void *real;
    void *out;
    CUDA_ARRAY3D_DESCRIPTOR shape;
    unsigned levels;
};

static CUresult call_driver(const struct request *request) {
    const CUDA_ARRAY3D_DESCRIPTOR *shape = &request->shape;
    if (request->kind == MIPMAPPED)
        return ((PFN_cuMipmappedArrayCreate_v5000)request->real)(request->out, shape,
                                                                 request->levels);
    if (request->kind == THREE_D)
        return ((PFN_cuArray3DCreate_v3020)request->real)(request->out, shape);
    CUDA_ARRAY_DESCRIPTOR flat = {shape->Width, shape->Height, shape->Format, shape->NumChannels};
    return ((PFN_cuArrayCreate_v3020)request->real)(request->out, &flat);
}

static void destroy(const struct request *request, void *array) {
    if (request->kind == MIPMAPPED)
        DRIVER_CALL(cuMipmappedArrayDestroy, array);
    else
        DRIVER_CALL(cuArrayDestroy, array);
}

/* Returns 0 if the driver will not report the size. */
static uint64_t measure(const struct request *request, CUdevice device) {
    CUDA_ARRAY3D_DESCRIPTOR shape = request->shape;
    shape.Flags |= CUDA_ARRAY3D_DEFERRED_MAPPING;
    CUarray plain = NULL;
    CUmipmappedArray mipmapped = NULL;
    CUresult result = request->kind == MIPMAPPED
                          ? DRIVER_CALL(cuMipmappedArrayCreate, &mipmapped, &shape, request->levels)
                          : DRIVER_CALL(cuArray3DCreate_v2, &plain, &shape);
    if (result != CUDA_SUCCESS)
        return 0;
    CUDA_ARRAY_MEMORY_REQUIREMENTS needs = {0};
    result = plain ? DRIVER_CALL(cuArrayGetMemoryRequirements, &needs, plain, device)
                   : DRIVER_CALL(cuMipmappedArrayGetMemoryRequirements, &needs, mipmapped, device);
    destroy(request, plain ? (void *)plain : mipmapped);
    return result == CUDA_SUCCESS ? needs.size : 0;
}

static uint64_t channel_bytes(CUarray_format format) {
    if (format == CU_AD_FORMAT_UNSIGNED_INT8 || format == CU_AD_FORMAT_SIGNED_INT8)
        return 1;
    bool is_short = format == CU_AD_FORMAT_UNSIGNED_INT16 || format == CU_AD_FORMAT_SIGNED_INT16 ||
                    format == CU_AD_FORMAT_HALF;
    return is_short ? 2 : LARGEST_CHANNEL_BYTES;
}

/* An extent that is smaller than a tile gets a smaller tile. */
static uint64_t padded(uint64_t extent, uint64_t tile) {
    while (tile > 1 && tile / 2 >= extent)
        tile /= 2;
    return extent ? round_up(extent, tile) : 1;
}

/* Errs on the large side. Each level of a mipmap is at most half of the one before. */
static uint64_t estimate(const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels) {
    uint64_t row = mul_sat(shape->Width, channel_bytes(shape->Format) * shape->NumChannels);
    uint64_t rows = round_up(padded(shape->Height, TILE_ROWS), FEWEST_ROWS);
    uint64_t slice = mul_sat(round_up(row, TILE_WIDTH_BYTES), rows);
    return mul_sat(mul_sat(slice, padded(shape->Depth, TILE_SLICES)), levels > 1 ? 2 : 1);
}

static uint64_t cost_of(const struct request *request, CUdevice device) {
    if (request->shape.Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING))
        return 0;
    uint64_t size = 0;
    if (gate_enter()) {
        size = measure(request, device);
        gate_leave();
    }
    return cuda_footprint(size > 0 ? size : estimate(&request->shape, request->levels));
}

/* Charges a new array. Under a limit, an array that cannot be recorded is destroyed again. */
static CUresult record_array(const struct request *request, struct device_context place,
                             uint64_t bytes) {
    void *array = *(void **)request->out;
    if (handles_add(HANDLE_ARRAY, (uintptr_t)array, device_quota(place.device), bytes,
                    place.context) ||
        !quota_is_limited(device_quota(place.device)))
        return CUDA_SUCCESS;
    destroy(request, array);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult create(struct request request) {
    struct device_context place;
    CUresult result = cuda_device_of_thread(&place);
    if (result != CUDA_SUCCESS)
        return UNLESS_LIMITED(result, call_driver(&request));
    struct call call = call_allocates(device_quota(place.device), cost_of(&request, place.device));
    while (call_attempt(&call))
        call.result = call_driver(&request);
    if (call.result == CUDA_SUCCESS)
        call.result = record_array(&request, place, call.alloc.bytes);
    return cuda_commit(&call.alloc, call.result, place.context);
}

CUresult arrays_create_2d(PFN_cuArrayCreate_v3020 real, CUarray *out,
                          const CUDA_ARRAY_DESCRIPTOR *shape) {
    if (!shape)
        return real(out, shape);
    CUDA_ARRAY3D_DESCRIPTOR flat = {shape->Width, shape->Height, 0, shape->Format,
                                    shape->NumChannels};
    return create((struct request){TWO_D, real, out, flat});
}

CUresult arrays_create_3d(PFN_cuArray3DCreate_v3020 real, CUarray *out,
                          const CUDA_ARRAY3D_DESCRIPTOR *shape) {
    return shape ? create((struct request){THREE_D, real, out, *shape}) : real(out, shape);
}

CUresult arrays_create_mipmapped(PFN_cuMipmappedArrayCreate_v5000 real, CUmipmappedArray *out,
                                 const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels) {
    return shape ? create((struct request){MIPMAPPED, real, out, *shape, levels})
                 : real(out, shape, levels);
}
