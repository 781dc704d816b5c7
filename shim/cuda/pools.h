/* The driver's stream-ordered pools. A pool is charged for all that it has reserved, and the part
 * that nobody uses counts as cached. Where a function takes a device, ANY_DEVICE will do. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "shim/cuda/api.h"
#include "shim/graph_reach.h"

struct pool {
    CUmemoryPool handle; /* NULL once destroyed */
    int account;         /* ANY_DEVICE until its first use, if it is tied to no place */
    bool can_be_destroyed;
    bool has_overgrown;      /* it has once grown by more than was expected */
    uint64_t reserved_bytes; /* as charged */
    /* No less than what is in use together with the frees that may still be queued. */
    uint64_t busy_bytes, busy_after_wait_bytes;
    uint64_t tenant_count;
    struct interval reachable; /* when buffers lived that are freed, but that a graph may use */
    struct pool *prev, *next;
};

/* Each way to get a pool's handle tells where its memory is. These pass on or replace `result`. */
CUresult pools_learn(CUresult result, const CUmemoryPool *handle, const CUmemLocation *location,
                     CUmemAllocationType type);
CUresult pools_learn_of_device(CUresult result, const CUmemoryPool *handle, CUdevice device);

CUresult pools_create(PFN_cuMemPoolCreate_v11020 real, CUmemoryPool *out,
                      const CUmemPoolProps *properties);
CUresult pools_destroy(PFN_cuMemPoolDestroy_v11020 real, CUmemoryPool handle);

/* Until pools_unlock, no other thread trims or destroys a pool, or allocates under a limit. NULL,
 * and not locked, if there is no host memory. */
struct pool *pools_lock(CUmemoryPool handle);
void pools_unlock(void);

/* With the lock. Charges the pool's growth, which is taken to be `most_growth_bytes` if the driver
 * will not say. False if there is no host memory. */
bool pools_note_allocation(struct pool *pool, CUdeviceptr address, size_t size,
                           uint64_t most_growth_bytes);

/* Before a free. A trim cannot spare one buffer. So a pool is left alone, and none of it counts as
 * cached, while a live graph may use a buffer that has been freed into it. The second ends that, as
 * in backend.h.
 */
void pools_note_reachable(CUdeviceptr address, CUstream stream, struct freed_buffer buffer);
bool pools_disregard_graphs(int device, uint64_t bytes);

/* After a free, with the lock and without it. `stamp` was taken before the free. */
void pools_drop_tenant(CUdeviceptr address, uint64_t stamp);
void pools_note_free(CUdeviceptr address, uint64_t stamp);

/* A pool also shrinks by itself, at any wait. */
void pools_recount(int device);
uint64_t pools_cached_bytes(int device);
uint64_t pools_overhead_bytes(int device);

/* Trims the least recently used pools first, and returns how much is still wanted. The program's
 * release threshold is never changed. */
uint64_t pools_trim(int device, uint64_t bytes);

/* Around a wait for every queued free. One thread at a time. */
void pools_before_wait(void);
void pools_after_wait(void);
