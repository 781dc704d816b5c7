/* The default pool and the current pool of each place that memory can be. */
#include "tests/sim/driver/sim.h"

enum {
    HOST_PLACE = MOST_DEVICES,
    HOST_NUMA_PLACE,
    NO_PLACE,
    PLACES
};

static struct choice { CUmemoryPool by_default, current; } choices[PLACES][2];

static CUresult find_choice(const CUmemLocation *location, CUmemAllocationType type,
                            struct choice **choice) {
    REQUIRE(location);
    CUdevice device;
    CUmemPoolProps properties = {.allocType = type, .location = *location};
    TRY(pool_device_for(&properties, &device));
    int place = location->type == CU_MEM_LOCATION_TYPE_DEVICE      ? device
                : location->type == CU_MEM_LOCATION_TYPE_HOST      ? HOST_PLACE
                : location->type == CU_MEM_LOCATION_TYPE_HOST_NUMA ? HOST_NUMA_PLACE
                                                                   : NO_PLACE;
    *choice = &choices[place][type == CU_MEM_ALLOCATION_TYPE_MANAGED];
    if (!(*choice)->by_default) {
        TRY(sim_cuMemPoolCreate(&(*choice)->by_default, &properties));
        (*choice)->current = (*choice)->by_default;
    }
    return CUDA_SUCCESS;
}

CUresult pool_choice_forget(CUmemoryPool pool) {
    for (int i = 0; i < PLACES * 2; i++) {
        struct choice *choice = &choices[i / 2][i % 2];
        REQUIRE(choice->by_default != pool);
        if (choice->current == pool)
            choice->current = choice->by_default;
    }
    return CUDA_SUCCESS;
}

CUresult sim_cuMemGetDefaultMemPool(CUmemoryPool *out, CUmemLocation *location,
                                    CUmemAllocationType type) {
    struct choice *choice;
    REQUIRE(out);
    TRY(find_choice(location, type, &choice));
    *out = choice->by_default;
    return CUDA_SUCCESS;
}

CUresult sim_cuMemGetMemPool(CUmemoryPool *out, CUmemLocation *location, CUmemAllocationType type) {
    struct choice *choice;
    REQUIRE(out);
    TRY(find_choice(location, type, &choice));
    *out = choice->current;
    return CUDA_SUCCESS;
}

CUresult sim_cuMemSetMemPool(CUmemLocation *location, CUmemAllocationType type, CUmemoryPool pool) {
    struct choice *choice, *pools_own;
    CUmemPoolProps properties;
    TRY(pool_properties(pool, &properties));
    TRY(find_choice(location, type, &choice));
    TRY(find_choice(&properties.location, properties.allocType, &pools_own));
    REQUIRE(choice == pools_own);
    choice->current = pool;
    return CUDA_SUCCESS;
}

#define PINNED_ON(device)                                                                          \
    &(CUmemLocation){CU_MEM_LOCATION_TYPE_DEVICE, .id = device}, CU_MEM_ALLOCATION_TYPE_PINNED

CUresult sim_cuDeviceGetDefaultMemPool(CUmemoryPool *out, CUdevice device) {
    return sim_cuMemGetDefaultMemPool(out, PINNED_ON(device));
}

CUresult sim_cuDeviceGetMemPool(CUmemoryPool *out, CUdevice device) {
    return sim_cuMemGetMemPool(out, PINNED_ON(device));
}

CUresult sim_cuDeviceSetMemPool(CUdevice device, CUmemoryPool pool) {
    return sim_cuMemSetMemPool(PINNED_ON(device), pool);
}

CUresult sim_cuMemAllocAsync(CUdeviceptr *out, size_t size, CUstream stream) {
    CUmemoryPool pool;
    TRY(stream_resolve(stream, &stream));
    TRY(sim_cuDeviceGetMemPool(&pool, stream->context->device));
    return sim_cuMemAllocFromPoolAsync(out, size, pool, stream);
}
