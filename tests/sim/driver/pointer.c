/* Questions about an address. */
#include "tests/sim/driver/sim.h"

#define ANSWER(type, value) (*(type *)out = (type)(value), CUDA_SUCCESS)

/* For an address that the driver does not know, every answer is zero. */
static CUresult answer(void *out, CUpointer_attribute attribute, CUdeviceptr address) {
    static const struct region NOWHERE;
    const struct region *part = region_backed_at(address);
    const struct region *whole = part ? region_around(address) : &NOWHERE;
    bool is_pinned = host_is_pinned(address);
    bool is_on_device = part && part->backing->device != ON_HOST;
    bool is_managed = whole->kind == REGION_MANAGED;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return ANSWER(unsigned, is_on_device        ? CU_MEMORYTYPE_DEVICE
                                : part || is_pinned ? CU_MEMORYTYPE_HOST
                                                    : 0);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        return ANSWER(CUdeviceptr, part || is_pinned ? address : 0);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        return ANSWER(CUdeviceptr, is_pinned || is_managed ? address : 0);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return ANSWER(int, is_on_device ? part->backing->device : 0);
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        return ANSWER(CUcontext, whole->context);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        return ANSWER(unsigned long long, whole->buffer_id);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        return ANSWER(CUdeviceptr, whole->base);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        return ANSWER(size_t, whole->size);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        return ANSWER(CUmemoryPool, whole->pool);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        return ANSWER(unsigned, is_managed);
    default:
        return unsupported("this pointer attribute");
    }
}

CUresult sim_cuPointerGetAttribute(void *out, CUpointer_attribute attribute, CUdeviceptr address) {
    REQUIRE(out && (region_backed_at(address) || host_is_pinned(address)));
    return answer(out, attribute, address);
}

CUresult sim_cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **out,
                                    CUdeviceptr address) {
    REQUIRE(attributes && out);
    for (unsigned i = 0; i < count; i++)
        TRY(answer(out[i], attributes[i], address));
    return CUDA_SUCCESS;
}

CUresult sim_cuPointerSetAttribute(const void *value, CUpointer_attribute attribute,
                                   CUdeviceptr address) {
    REQUIRE(value && attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS && region_backed_at(address));
    return CUDA_SUCCESS;
}

CUresult sim_cuMemGetAddressRange_v2(CUdeviceptr *base, size_t *size, CUdeviceptr address) {
    TRY(context_check());
    const struct region *region = region_backed_at(address);
    if (!region)
        return CUDA_ERROR_NOT_FOUND;
    if (base)
        *base = region->base;
    if (size)
        *size = region->size;
    return CUDA_SUCCESS;
}
