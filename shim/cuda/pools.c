#include "shim/cuda/pools.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <utlist.h>

#include "policy/units.h"
#include "shim/cuda/contexts.h"
#include "shim/cuda/driver.h"
#include "shim/governor.h"
#include "shim/worker.h"

/* A trim never goes below what it is told to keep, and pools give memory back in pieces of about
 * this size. Aiming between two pieces would leave the pool over the ceiling. */
#define TRIM_STEP (32 * MIB)

struct pool {
    CUmemoryPool handle;
    CUcontext context; /* where it was last used; NULL once that has died */
    uint64_t reserved_bytes;
    bool awaited; /* by the release in progress */
    struct pool *prev, *next;
};

/* Held across calls on a pool, so that it cannot be destroyed meanwhile. None of them waits. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct pool *pools; /* least recently used first */
static atomic_bool any_seen;

static uint64_t attribute(const struct pool *pool, CUmemPool_attribute which) {
    cuuint64_t value = 0;
    return DRIVER_CALL(cuMemPoolGetAttribute, pool->handle, which, &value) == CUDA_SUCCESS ? value
                                                                                           : 0;
}

/* Also brings `reserved_bytes` up to date. */
static uint64_t idle_bytes(struct pool *pool) {
    pool->reserved_bytes = attribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT);
    uint64_t used = attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT);
    return pool->reserved_bytes > used ? pool->reserved_bytes - used : 0;
}

static struct pool *take_out(CUmemoryPool handle) {
    struct pool *pool;
    DL_SEARCH_SCALAR(pools, pool, handle, handle);
    if (pool)
        DL_DELETE(pools, pool);
    return pool;
}

/* NULL for a pool of host memory. */
static CUmemoryPool device_pool_of(CUdeviceptr address) {
    CUmemoryPool handle = NULL;
    unsigned type = 0;
    CUpointer_attribute which[] = {CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE,
                                   CU_POINTER_ATTRIBUTE_MEMORY_TYPE};
    void *out[] = {&handle, &type};
    CUresult result = DRIVER_CALL(cuPointerGetAttributes, COUNT_OF(which), which, out, address);
    return result == CUDA_SUCCESS && type != CU_MEMORYTYPE_HOST ? handle : NULL;
}

/* True if the pool has grown. */
static bool note_use(CUmemoryPool handle) {
    struct pool *pool = take_out(handle);
    if (!pool && !(pool = calloc(1, sizeof *pool)))
        return false;
    DL_APPEND(pools, pool);
    any_seen = true;
    pool->handle = handle;
    pool->context = contexts_current();
    uint64_t before = pool->reserved_bytes;
    pool->reserved_bytes = attribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT);
    return pool->reserved_bytes > before;
}

/* Behind a closed gate this may be a captured allocation, which belongs to the graph. */
void pools_note_allocation(CUdeviceptr address) {
    if (!governor_is_active() || !gate_enter())
        return;
    contexts_note_use(contexts_current());
    CUmemoryPool handle = device_pool_of(address);
    pthread_mutex_lock(&lock);
    bool grew = handle && note_use(handle);
    pthread_mutex_unlock(&lock);
    gate_leave();
    if (grew) {
        governor_note_growth();
        worker_start();
        /* Here, not on the worker: a program that never waits would outrun it. */
        governor_hold_ceiling(RUNG_DRIVER_POOLS);
    }
}

CUresult pools_destroy(PFN_cuMemPoolDestroy_v11020 real, CUmemoryPool handle) {
    if (!governor_is_active())
        return real(handle);
    pthread_mutex_lock(&lock);
    CUresult result = real(handle);
    if (result == CUDA_SUCCESS)
        free(take_out(handle));
    pthread_mutex_unlock(&lock);
    return result;
}

void pools_forget_context(CUcontext context) {
    struct pool *pool;
    pthread_mutex_lock(&lock);
    DL_FOREACH(pools, pool) {
        if (pool->context == context)
            pool->context = NULL;
    }
    pthread_mutex_unlock(&lock);
}

uint64_t pools_cached_bytes(void) {
    if (!any_seen)
        return 0;
    uint64_t total = 0;
    struct pool *pool;
    pthread_mutex_lock(&lock);
    DL_FOREACH(pools, pool) {
        total += idle_bytes(pool);
    }
    pthread_mutex_unlock(&lock);
    return total;
}

/* Returns how much the pool gave back. */
static uint64_t trim(struct pool *pool, uint64_t bytes) {
    if (idle_bytes(pool) == 0)
        return 0;
    uint64_t before = pool->reserved_bytes;
    uint64_t keep = bytes < before ? (before - bytes) / TRIM_STEP * TRIM_STEP : 0;
    DRIVER_CALL(cuMemPoolTrimTo, pool->handle, keep);
    pool->reserved_bytes = attribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT);
    return before > pool->reserved_bytes ? before - pool->reserved_bytes : 0;
}

/* Returns how much is still wanted. */
static uint64_t trim_all(uint64_t bytes) {
    struct pool *pool;
    pthread_mutex_lock(&lock);
    DL_FOREACH(pools, pool) {
        uint64_t released = bytes > 0 ? trim(pool, bytes) : 0;
        bytes -= released < bytes ? released : bytes;
        pool->awaited = false;
    }
    pthread_mutex_unlock(&lock);
    return bytes;
}

static CUcontext next_context_to_await(void) {
    CUcontext context = NULL;
    struct pool *pool;
    pthread_mutex_lock(&lock);
    DL_FOREACH(pools, pool) {
        if (!context && !pool->awaited && idle_bytes(pool) > 0)
            context = pool->context;
        pool->awaited |= pool->context == context;
    }
    pthread_mutex_unlock(&lock);
    return context;
}

/* The driver may hold on to a freed allocation until the host has seen the free complete. */
void pools_release(uint64_t bytes) {
    if (!any_seen || (bytes = trim_all(bytes)) == 0)
        return;
    for (CUcontext context; (context = next_context_to_await());)
        contexts_synchronize(context);
    trim_all(bytes);
}
