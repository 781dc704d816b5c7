/* Stream-ordered pools.
 *
 * NVIDIA says that a pool remaps its idle memory rather than grow, so idle bytes serve any request.
 * Where the text leaves a choice, the pool holds on: a queued free serves only a request that fits
 * inside it on the same stream, and no free can be trimmed until the host has seen it complete. */
#include "tests/sim/driver/sim.h"

#define POOL_STEP (32 * MEBIBYTE)

enum {
    POOL_ALIGNMENT = 512
};

struct unseen_free {
    uint64_t buffer_id, stream_id;
    size_t size;
    bool is_done;
    struct unseen_free *prev, *next;
};

struct CUmemPoolHandle_st {
    CUdevice device;
    bool is_destroyed;
    uint64_t reserved, used, reserved_high, used_high, release_threshold;
    struct unseen_free *frees;
    struct CUmemPoolHandle_st *prev, *next;
};

static CUmemoryPool pools, default_pools[MOST_DEVICES];

static CUmemoryPool create(CUdevice device) {
    CUmemoryPool pool = new_object(sizeof *pool);
    pool->device = device;
    DL_APPEND(pools, pool);
    return pool;
}

/* A real driver may crash here, so returning an error would be too kind. */
static CUresult check(CUmemoryPool handle) {
    REQUIRE(handle);
    CUmemoryPool pool = pools;
    while (pool && pool != handle)
        pool = pool->next;
    if (!pool || pool->is_destroyed)
        die("a pool was used after its destruction");
    return CUDA_SUCCESS;
}

static uint64_t unseen_bytes(CUmemoryPool pool, bool with_done) {
    uint64_t bytes = 0;
    for (const struct unseen_free *freed = pool->frees; freed; freed = freed->next)
        bytes += with_done || !freed->is_done ? freed->size : 0;
    return bytes;
}

static void trim(CUmemoryPool pool, uint64_t keep) {
    uint64_t outstanding = pool->used + unseen_bytes(pool, true);
    uint64_t floor = keep > outstanding ? keep : outstanding;
    if (floor >= pool->reserved)
        return;
    device_give_back(pool->device, pool->reserved - round_up(floor, POOL_STEP));
    pool->reserved = round_up(floor, POOL_STEP);
}

static bool take_from_queued_free(CUmemoryPool pool, CUstream stream, size_t size) {
    struct unseen_free *best = NULL;
    for (struct unseen_free *freed = pool->frees; freed; freed = freed->next)
        if (freed->stream_id == stream->id && freed->size >= size &&
            (!best || freed->size < best->size))
            best = freed;
    if (best)
        best->size -= size;
    return best != NULL;
}

static CUresult make_room(CUmemoryPool pool, size_t size) {
    uint64_t needed = round_up(pool->used + unseen_bytes(pool, false) + size, POOL_STEP);
    if (needed <= pool->reserved)
        return CUDA_SUCCESS;
    TRY(device_take(pool->device, needed - pool->reserved));
    pool->reserved = needed;
    if (pool->reserved > pool->reserved_high)
        pool->reserved_high = pool->reserved;
    return CUDA_SUCCESS;
}

void pool_note_free(CUstream stream, const struct region *region) {
    struct unseen_free *freed = new_object(sizeof *freed);
    *freed = (struct unseen_free){region->buffer_id, stream ? stream->id : 0,
                                  .size = round_up(region->size, POOL_ALIGNMENT)};
    region->pool->used -= freed->size;
    DL_APPEND(region->pool->frees, freed);
}

void pool_note_free_done(const struct region *region) {
    struct unseen_free *freed;
    DL_SEARCH_SCALAR(region->pool->frees, freed, buffer_id, region->buffer_id);
    if (freed)
        freed->is_done = true;
}

void pool_note_synchronisation(void) {
    for (CUmemoryPool pool = pools; pool; pool = pool->next) {
        struct unseen_free *freed, *next;
        DL_FOREACH_SAFE(pool->frees, freed, next) {
            if (freed->is_done) {
                DL_DELETE(pool->frees, freed);
                free(freed);
            }
        }
        trim(pool, pool->is_destroyed ? 0 : pool->release_threshold);
    }
}

CUresult sim_cuMemAllocFromPoolAsync(CUdeviceptr *out, size_t size, CUmemoryPool pool,
                                     CUstream stream) {
    TRY(stream_resolve(stream, &stream));
    TRY(check(pool));
    REQUIRE(out && size > 0);
    if (stream->capture)
        return unsupported("an allocation that belongs to a graph");
    TRY(capture_allows_use_of(stream));
    struct region *region = region_create(REGION_POOLED, size, POOL_ALIGNMENT);
    if (!region)
        return CUDA_ERROR_OUT_OF_MEMORY;
    size_t charged = round_up(size, POOL_ALIGNMENT);
    if (!take_from_queued_free(pool, stream, charged) && make_room(pool, charged) != CUDA_SUCCESS) {
        region_destroy(region);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    pool->used += charged;
    if (pool->used > pool->used_high)
        pool->used_high = pool->used;
    region->pool = pool;
    region->backing = backing_create(pool->device, size, 0);
    *out = region->base;
    return CUDA_SUCCESS;
}

CUresult sim_cuDeviceGetDefaultMemPool(CUmemoryPool *out, CUdevice device) {
    TRY(device_check(device));
    if (!default_pools[device])
        default_pools[device] = create(device);
    *out = default_pools[device];
    return CUDA_SUCCESS;
}

CUresult sim_cuMemAllocAsync(CUdeviceptr *out, size_t size, CUstream stream) {
    CUmemoryPool pool;
    TRY(stream_resolve(stream, &stream));
    TRY(sim_cuDeviceGetDefaultMemPool(&pool, stream->context->device));
    return sim_cuMemAllocFromPoolAsync(out, size, pool, stream);
}

CUresult sim_cuMemPoolCreate(CUmemoryPool *out, const CUmemPoolProps *properties) {
    REQUIRE(out && properties && properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED);
    if (properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE)
        return unsupported("a pool of host memory");
    TRY(device_check(properties->location.id));
    *out = create(properties->location.id);
    return CUDA_SUCCESS;
}

/* What is still allocated from the pool stays valid until it is freed. */
CUresult sim_cuMemPoolDestroy(CUmemoryPool pool) {
    TRY(check(pool));
    REQUIRE(pool != default_pools[pool->device]);
    pool->is_destroyed = true;
    trim(pool, 0);
    return CUDA_SUCCESS;
}

CUresult sim_cuMemPoolTrimTo(CUmemoryPool pool, size_t keep) {
    TRY(check(pool));
    TRY(capture_allows_unsafe_call());
    trim(pool, keep);
    return CUDA_SUCCESS;
}

static uint64_t *counter_for(CUmemoryPool pool, CUmemPool_attribute attribute) {
    switch (attribute) {
    case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD:
        return &pool->release_threshold;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT:
        return &pool->reserved;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH:
        return &pool->reserved_high;
    case CU_MEMPOOL_ATTR_USED_MEM_CURRENT:
        return &pool->used;
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH:
        return &pool->used_high;
    default:
        return NULL;
    }
}

CUresult sim_cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *out) {
    TRY(check(pool));
    const uint64_t *counter = counter_for(pool, attribute);
    if (!counter)
        return unsupported("reading this pool attribute");
    *(cuuint64_t *)out = *counter;
    return CUDA_SUCCESS;
}

/* The reuse policies are permissions, which the pool need not use. */
CUresult sim_cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
    TRY(check(pool));
    uint64_t *counter = counter_for(pool, attribute);
    REQUIRE(value && counter != &pool->reserved && counter != &pool->used);
    if (counter)
        *counter = *(const cuuint64_t *)value;
    return CUDA_SUCCESS;
}

/* With captured allocations not implemented, graphs hold no memory. */
CUresult sim_cuDeviceGetGraphMemAttribute(CUdevice device, CUgraphMem_attribute attribute,
                                          void *out) {
    (void)attribute;
    *(cuuint64_t *)out = 0;
    return device_check(device);
}
