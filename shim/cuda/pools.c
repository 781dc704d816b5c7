#include "shim/cuda/pools.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <utlist.h>

#include "policy/mappings.h"
#include "shim/accounts.h"
#include "shim/cuda/backend.h"
#include "shim/cuda/captures.h"
#include "shim/cuda/devices.h"
#include "shim/cuda/driver.h"
#include "shim/log.h"

enum {
    ALIGNMENT = 512
};

/* Held across calls on a pool. None of them is meant to wait for the GPU. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct pool *pools; /* least recently used first */
static atomic_bool any_used;

/* The allocations from pools that can be destroyed. Such a pool's memory stays until the last of
 * them goes, and the driver can no longer be asked about it. */
static struct mappings tenants;

static bool holds_memory_of(const struct pool *pool, int device) {
    return pool->handle && pool->reserved_bytes > 0 &&
           (device == ANY_DEVICE ? pool->account < MOST_DEVICES : pool->account == device);
}

#define FOR_EACH_POOL_OF(device, pool)                                                             \
    for (struct pool *pool = pools; pool; pool = pool->next)                                       \
        if (holds_memory_of(pool, device))

/* Unexcused, this question ruins any thread's capture in global mode. */
static uint64_t attribute(const struct pool *pool, CUmemPool_attribute which, uint64_t fallback) {
    cuuint64_t value = 0;
    struct excuse excuse = captures_excuse_thread(true);
    CUresult result = DRIVER_CALL(cuMemPoolGetAttribute, pool->handle, which, &value);
    captures_end_excuse(excuse);
    return result == CUDA_SUCCESS ? value : fallback;
}

static void recount(struct pool *pool, uint64_t most_growth_bytes) {
    uint64_t most_bytes = pool->reserved_bytes + most_growth_bytes;
    accounts_restate(pool->account, USE_POOLS, &pool->reserved_bytes,
                     attribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, most_bytes));
}

static uint64_t used_bytes(const struct pool *pool) {
    return attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, pool->reserved_bytes);
}

static uint64_t idle_bytes(struct pool *pool) {
    recount(pool, 0);
    return units_minus(pool->reserved_bytes, used_bytes(pool));
}

static bool is_left_to_graphs(struct pool *pool) {
    if (!interval_is_empty(pool->reachable) && !graph_reach_covers(pool->reachable))
        pool->reachable = (struct interval){0};
    return !interval_is_empty(pool->reachable);
}

static uint64_t cached_bytes(struct pool *pool) {
    uint64_t bytes = idle_bytes(pool);
    return is_left_to_graphs(pool) ? 0 : bytes;
}

/* A pool's life. */

static struct pool *find(CUmemoryPool handle) {
    struct pool *pool;
    DL_SEARCH_SCALAR(pools, pool, handle, handle);
    return handle ? pool : NULL;
}

struct pool *pools_lock(CUmemoryPool handle) {
    pthread_mutex_lock(&lock);
    struct pool *pool = find(handle);
    if (!pool && (pool = malloc(sizeof *pool))) {
        *pool = (struct pool){handle, ANY_DEVICE};
        DL_APPEND(pools, pool);
    }
    if (!pool)
        pools_unlock();
    return pool;
}

void pools_unlock(void) {
    pthread_mutex_unlock(&lock);
}

static CUresult learn(CUmemoryPool handle, CUmemLocation location, CUmemAllocationType type,
                      bool was_created) {
    int account = ANY_DEVICE;
    RETURN_IF_FAILED(devices_of_location(location, &account));
    struct pool *pool = pools_lock(handle);
    if (!pool)
        return CUDA_ERROR_OUT_OF_MEMORY;
    /* Managed memory that prefers the host can still move to a device. */
    bool is_tied = account != ACCOUNT_PINNED || type == CU_MEM_ALLOCATION_TYPE_PINNED;
    if (pool->account == ANY_DEVICE && is_tied)
        pool->account = account;
    pool->can_be_destroyed |= was_created;
    pools_unlock();
    return CUDA_SUCCESS;
}

CUresult pools_learn(CUresult result, const CUmemoryPool *handle, const CUmemLocation *location,
                     CUmemAllocationType type) {
    RETURN_IF_FAILED(result);
    result = learn(*handle, *location, type, false);
    return WITHOUT_BOOKS(result, CUDA_SUCCESS);
}

CUresult pools_learn_of_device(CUresult result, const CUmemoryPool *handle, CUdevice device) {
    CUmemLocation location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device};
    return pools_learn(result, handle, &location, CU_MEM_ALLOCATION_TYPE_PINNED);
}

CUresult pools_create(PFN_cuMemPoolCreate_v11020 real, CUmemoryPool *out,
                      const CUmemPoolProps *properties) {
    RETURN_IF_FAILED(real(out, properties));
    CUresult result = learn(*out, properties->location, properties->allocType, true);
    if (result == CUDA_SUCCESS || !limit_is_enforced())
        return CUDA_SUCCESS;
    DRIVER_CALL(cuMemPoolDestroy, *out);
    return result;
}

static void forget_if_abandoned(struct pool *pool) {
    if (pool->handle || pool->tenant_count > 0)
        return;
    if (pool->reserved_bytes > 0)
        accounts_refund_later(pool->account, USE_POOLS, pool->reserved_bytes);
    DL_DELETE(pools, pool);
    free(pool);
}

CUresult pools_destroy(PFN_cuMemPoolDestroy_v11020 real, CUmemoryPool handle) {
    pthread_mutex_lock(&lock);
    struct pool *pool = find(handle);
    if (pool && pool->reserved_bytes > 0)
        recount(pool, 0);
    CUresult result = real(handle);
    if (pool && result == CUDA_SUCCESS) {
        pool->handle = NULL;
        forget_if_abandoned(pool);
    }
    pools_unlock();
    return result;
}

/* Allocations. */

void pools_drop_tenant(CUdeviceptr address, uint64_t stamp) {
    struct mapping tenant;
    if (mappings_take(&tenants, (struct range){address, address + 1}, stamp, &tenant)) {
        struct pool *pool = (struct pool *)tenant.handle;
        pool->tenant_count--;
        forget_if_abandoned(pool);
    }
}

static bool add_tenant(struct pool *pool, CUdeviceptr address) {
    struct mapping tenant = {{address, address + 1}, (uintptr_t)pool, books_stamp()};
    pools_drop_tenant(address, tenant.stamp); /* the thread that freed it has yet to say so */
    bool added = mappings_add(&tenants, tenant);
    pool->tenant_count += added;
    return added;
}

bool pools_note_allocation(struct pool *pool, CUdeviceptr address, size_t size,
                           uint64_t most_growth_bytes) {
    any_used = true;
    DL_DELETE(pools, pool);
    DL_APPEND(pools, pool);
    pool->busy_bytes += units_round_up(size, ALIGNMENT);
    pool->busy_after_wait_bytes += units_round_up(size, ALIGNMENT);
    recount(pool, most_growth_bytes);
    return !pool->can_be_destroyed || add_tenant(pool, address);
}

void pools_note_reachable(CUdeviceptr address, CUstream stream, struct freed_buffer buffer) {
    CUmemoryPool handle = NULL;
    size_t size = 0;
    CUpointer_attribute which[] = {CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE,
                                   CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    void *out[] = {&handle, &size};
    if (DRIVER_CALL(cuPointerGetAttributes, COUNT_OF(which), which, out, address) != CUDA_SUCCESS ||
        graph_reach_is_unused_scalar(buffer, size, stream))
        return;
    pthread_mutex_lock(&lock);
    struct pool *pool = find(handle);
    if (pool)
        pool->reachable = interval_hull(pool->reachable, buffer.reachable);
    pools_unlock();
}

bool pools_disregard_graphs(int device, uint64_t bytes) {
    uint64_t kept_bytes = 0;
    pthread_mutex_lock(&lock);
    FOR_EACH_POOL_OF(device, pool) {
        kept_bytes += is_left_to_graphs(pool) ? idle_bytes(pool) : 0;
    }
    FOR_EACH_POOL_OF(device, pool) {
        if (kept_bytes >= bytes)
            pool->reachable = (struct interval){0};
    }
    pools_unlock();
    return kept_bytes >= bytes;
}

void pools_note_free(CUdeviceptr address, uint64_t stamp) {
    if (!any_used)
        return;
    pthread_mutex_lock(&lock);
    pools_drop_tenant(address, stamp);
    pools_unlock();
}

/* Measuring and trimming. */

void pools_recount(int device) {
    if (!any_used)
        return;
    pthread_mutex_lock(&lock);
    FOR_EACH_POOL_OF(device, pool) {
        recount(pool, 0);
    }
    pools_unlock();
}

uint64_t pools_cached_bytes(int device) {
    if (!any_used)
        return 0;
    uint64_t total = 0;
    pthread_mutex_lock(&lock);
    FOR_EACH_POOL_OF(device, pool) {
        total += cached_bytes(pool);
    }
    pools_unlock();
    return total;
}

uint64_t pools_overhead_bytes(int device) {
    uint64_t total = 0;
    pthread_mutex_lock(&lock);
    FOR_EACH_POOL_OF(device, pool) {
        total += POOL_STEP;
    }
    pools_unlock();
    return total;
}

/* Returns how much the pool gave back. A trim never goes below what it is told to keep, so aiming
 * between two steps would release too little. */
static uint64_t trim(struct pool *pool, uint64_t bytes) {
    uint64_t before = pool->reserved_bytes;
    if (is_left_to_graphs(pool) && idle_bytes(pool) > 0)
        LOG_ONCE(LOG_WARN, "trim",
                 "a memory pool is left alone while a CUDA graph may use a buffer that the program "
                 "has freed into it");
    if (cached_bytes(pool) > 0) {
        size_t keep = units_minus(before, bytes) / POOL_STEP * POOL_STEP;
        DRIVER_CALL(cuMemPoolTrimTo, pool->handle, keep);
        recount(pool, 0);
    }
    return units_minus(before, pool->reserved_bytes);
}

uint64_t pools_trim(int device, uint64_t bytes) {
    pthread_mutex_lock(&lock);
    FOR_EACH_POOL_OF(device, pool) {
        bytes = units_minus(bytes, bytes > 0 ? trim(pool, bytes) : 0);
    }
    pools_unlock();
    return bytes;
}

void pools_before_wait(void) {
    pthread_mutex_lock(&lock);
    FOR_EACH_POOL_OF(ANY_DEVICE, pool) {
        pool->busy_after_wait_bytes = used_bytes(pool);
    }
    pools_unlock();
}

void pools_after_wait(void) {
    pthread_mutex_lock(&lock);
    for (struct pool *pool = pools; pool; pool = pool->next)
        pool->busy_bytes = pool->busy_after_wait_bytes;
    pools_unlock();
}
