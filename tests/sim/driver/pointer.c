/* Questions about an address. */
#include "tests/sim/driver/sim.h"

struct subject {
    CUdeviceptr address;
    const struct region *whole; /* the allocation or the reservation */
    struct region *part;        /* the allocation or the mapping; NULL if nothing is mapped */
};

static struct subject subject_at(CUdeviceptr address) {
    if (region_is_device_address(address))
        return (struct subject){address, region_around(address), region_backed_at(address)};
    struct region *pinned = host_block_around(address);
    return (struct subject){address, pinned, pinned};
}

/* 0 if there is no such attribute. */
static size_t size_of_answer(CUpointer_attribute attribute) {
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_P2P_TOKENS:
        return sizeof(CUDA_POINTER_ATTRIBUTE_P2P_TOKENS);
    case CU_POINTER_ATTRIBUTE_CONTEXT:
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
    case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
        return sizeof(uint64_t);
    default:
        return attribute > 0 && attribute <= CU_POINTER_ATTRIBUTE_IS_HW_DECOMPRESS_CAPABLE
                   ? sizeof(uint32_t)
                   : 0;
    }
}

static bool is_on_device(const struct region *part) {
    return part->backing && part->backing->device != ON_HOST;
}

static CUdevice device_of(const struct region *part) {
    return is_on_device(part) ? part->backing->device : part->context ? part->context->device : 0;
}

static bool is_rdma_capable(const struct region *part) {
    return part->kind == REGION_PLAIN ||
           (is_on_device(part) && part->backing->properties.allocFlags.gpuDirectRDMACapable);
}

/* The answers that depend on neither the caller nor the kind of memory being able to give one. */
static uint64_t fact_about(const struct region *part, CUpointer_attribute attribute) {
    const struct backing *physical = part->page ? part->page : part->backing;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        return (uintptr_t)part->context;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return is_on_device(part) ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
        return part->is_synchronous;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        return part->buffer_id;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        return part->kind == REGION_MANAGED;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return (uint64_t)device_of(part);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        return part->kind == REGION_PLAIN;
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
        return physical ? physical->properties.requestedHandleTypes : 0;
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
        return is_rdma_capable(part);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        return (uintptr_t)part->pool;
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
        return part->page                   ? LARGE_PAGE
               : part->kind == REGION_PLAIN ? round_up(part->size, LARGE_PAGE)
                                            : part->size;
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
        return part->page ? part->base / LARGE_PAGE * LARGE_PAGE : part->base;
    case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
        return physical ? physical->id : 0;
    default:
        return 0;
    }
}

static CUresult ask_about_backed(struct subject subject, CUpointer_attribute attribute,
                                 uint64_t *value) {
    struct region *part = subject.part;
    CUcontext context;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        TRY(context_current(&context));
        REQUIRE(access_flags(context, part) != CU_MEM_ACCESS_FLAGS_PROT_NONE);
        *value = subject.address;
        break;
    case CU_POINTER_ATTRIBUTE_ACCESS_FLAGS:
        TRY(context_current(&context));
        *value = access_flags(context, part);
        break;
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        REQUIRE(part->kind == REGION_PINNED || part->kind == REGION_MANAGED || part->host_grant);
        *value = subject.address;
        break;
    case CU_POINTER_ATTRIBUTE_P2P_TOKENS:
        REQUIRE(part->kind == REGION_PLAIN);
        part->is_synchronous = true;
        *value = part->buffer_id;
        break;
    default:
        *value = fact_about(part, attribute);
    }
    return CUDA_SUCCESS;
}

/* Leaves `value` alone if it fails. */
static CUresult ask(struct subject subject, CUpointer_attribute attribute, uint64_t *value) {
    REQUIRE(subject.whole);
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        *value = subject.whole->base;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        *value = subject.whole->size;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_MAPPED:
        *value = subject.part != NULL;
        return CUDA_SUCCESS;
    default:
        REQUIRE(subject.part);
        return ask_about_backed(subject, attribute, value);
    }
}

/* Every machine that runs CUDA is little-endian. */
static void store(void *out, CUpointer_attribute attribute, uint64_t value) {
    memcpy(out, (uint64_t[2]){value}, size_of_answer(attribute));
}

CUresult sim_cuPointerGetAttribute(void *out, CUpointer_attribute attribute, CUdeviceptr address) {
    uint64_t value;
    REQUIRE(out && size_of_answer(attribute) > 0);
    TRY(ask(subject_at(address), attribute, &value));
    store(out, attribute, value);
    return CUDA_SUCCESS;
}

/* Where the singular call would fail, the answer is zero. */
CUresult sim_cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **out,
                                    CUdeviceptr address) {
    REQUIRE(attributes && out);
    struct subject subject = subject_at(address);
    for (unsigned i = 0; i < count; i++) {
        uint64_t value = 0;
        REQUIRE(out[i] && size_of_answer(attributes[i]) > 0);
        ask(subject, attributes[i], &value);
        store(out[i], attributes[i], value);
    }
    return CUDA_SUCCESS;
}

/* NVIDIA promises nothing for virtual memory, so it is refused. */
CUresult sim_cuPointerSetAttribute(const void *value, CUpointer_attribute attribute,
                                   CUdeviceptr address) {
    struct region *part = subject_at(address).part;
    REQUIRE(value && attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS && part);
    if (part->kind == REGION_MAPPING)
        return CUDA_ERROR_NOT_SUPPORTED;
    part->is_synchronous = *(const unsigned *)value != 0;
    return CUDA_SUCCESS;
}

bool pointer_is_synchronous(CUdeviceptr address) {
    const struct region *part = subject_at(address).part;
    return part && part->is_synchronous;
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
