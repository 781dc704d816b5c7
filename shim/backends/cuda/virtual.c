/* Virtual memory. A handle is charged to the place in its properties, from its creation until its
 * last reference and its last mapping are gone. */
#include <pthread.h>
#include <stdlib.h>

#include "base/ranges.h"
#include "base/units.h"
#include "policy/budget.h"
#include "shim/backends/cuda/driver/api.h"
#include "shim/backends/cuda/driver/driver.h"
#include "shim/backends/cuda/hooks.h"
#include "shim/backends/cuda/spill/internal.h"
#include "shim/core/accounts.h"
#include "shim/core/blocks.h"
#include "shim/core/limit.h"

struct physical {
    uint64_t handle;
    int account;
    uint64_t bytes;
    uint64_t stamp;
    unsigned references, mappings;
    UT_hash_handle hh;
};

/* Never held across a driver call. So the driver can give a handle or an address to one thread
 * before another has entered its end, and stamps tell the old from the new. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct physical *physicals;
static struct mappings at_addresses, in_arrays;

static struct physical *find(uint64_t handle, uint64_t made_before) {
    struct physical *physical;
    HASH_FIND(hh, physicals, &handle, sizeof handle, physical);
    return physical && physical->stamp < made_before ? physical : NULL;
}

static void write_off(struct physical *physical) {
    accounts_refund(physical->account, USE_VIRTUAL, physical->bytes);
    /* NOLINTNEXTLINE(clang-analyzer-*): it loses track of uthash's list head */
    HASH_DEL(physicals, physical);
    free(physical);
}

static void write_off_if_unused(struct physical *physical) {
    if (physical->references == 0 && physical->mappings == 0)
        write_off(physical);
}

static bool add(uint64_t handle, int account, uint64_t bytes) {
    struct physical *stale = find(handle, NEVER), *physical = malloc(sizeof *physical);
    if (stale)
        write_off(stale);
    if (!physical)
        return false;
    *physical = (struct physical){handle, account, bytes, blocks_stamp(), .references = 1};
    HASH_ADD(hh, physicals, handle, sizeof handle, physical);
    if (!physical->hh.tbl) {
        free(physical);
        return false;
    }
    accounts_charge(account, USE_VIRTUAL, bytes);
    return true;
}

static void drop_mappings(struct mappings *mappings, struct range range, uint64_t made_before) {
    for (struct mapping mapping; mappings_take(mappings, range, made_before, &mapping);) {
        struct physical *physical = find(mapping.handle, mapping.stamp);
        if (physical) {
            physical->mappings--;
            write_off_if_unused(physical);
        }
    }
}

/* False if there is no host memory. An imported handle's size shows only here. */
static bool add_mapping(struct mappings *mappings, struct range range, uint64_t handle) {
    struct physical *physical = find(handle, NEVER);
    if (!physical)
        return true;
    if (!mappings_add(mappings, (struct mapping){range, handle, blocks_stamp()}))
        return false;
    physical->mappings++;
    if (physical->account == ACCOUNT_IMPORTED && range.end - range.start > physical->bytes)
        accounts_restate(ACCOUNT_IMPORTED, USE_VIRTUAL, &physical->bytes, range.end - range.start);
    return true;
}

/* Handles. */

static CUresult enter(CUmemGenericAllocationHandle handle, int account, size_t size) {
    pthread_mutex_lock(&lock);
    bool is_entered = add(handle, account, size);
    pthread_mutex_unlock(&lock);
    if (is_entered || !accounts_is_limited(account))
        return CUDA_SUCCESS;
    DRIVER_CALL(cuMemRelease, handle);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult virtual_create(PFN_cuMemCreate_v10020 real, CUmemGenericAllocationHandle *out, size_t size,
                        const CUmemAllocationProp *properties, unsigned long long flags) {
    int account = ANY_DEVICE;
    CUresult result = properties ? devices_of_location(properties->location, &account) : 0;
    if (result != CUDA_SUCCESS)
        return WITHOUT_BOOKS(result, real(out, size, properties, flags));
    if (account == ANY_DEVICE)
        return real(out, size, properties, flags);
    if (account != ACCOUNT_PINNED && !backend_admit(account, size))
        return CUDA_ERROR_OUT_OF_MEMORY;
    CALL_WITH_RELIEF_FOR(account, size, result, real(out, size, properties, flags));
    if (result == CUDA_SUCCESS)
        result = enter(*out, account, size);
    if (result == CUDA_SUCCESS && account != ACCOUNT_PINNED)
        WARN_NOT_SPILLED(
            "the program's own virtual memory, such as PyTorch's expandable_segments,");
    return account == ACCOUNT_PINNED ? result : backend_conclude(result, account, size);
}

/* A process may import its own memory, and be given the handle that it has already. */
static void add_reference(CUmemGenericAllocationHandle handle, bool is_imported) {
    pthread_mutex_lock(&lock);
    struct physical *physical = find(handle, NEVER);
    if (physical)
        physical->references++;
    else if (is_imported)
        add(handle, ACCOUNT_IMPORTED, 0);
    pthread_mutex_unlock(&lock);
}

CUresult virtual_import(PFN_cuMemImportFromShareableHandle_v10020 real,
                        CUmemGenericAllocationHandle *out, void *shared,
                        CUmemAllocationHandleType type) {
    RETURN_IF_FAILED(real(out, shared, type));
    add_reference(*out, true);
    return CUDA_SUCCESS;
}

CUresult virtual_retain(PFN_cuMemRetainAllocationHandle_v11000 real,
                        CUmemGenericAllocationHandle *out, void *address) {
    if (movable_around((CUdeviceptr)address)
            .address) /* as for ordinary memory; NCCL would export the pages */
        return CUDA_ERROR_INVALID_VALUE;
    RETURN_IF_FAILED(real(out, address));
    add_reference(*out, false);
    return CUDA_SUCCESS;
}

CUresult virtual_release(PFN_cuMemRelease_v10020 real, CUmemGenericAllocationHandle handle) {
    uint64_t stamp = blocks_stamp();
    RETURN_IF_FAILED(real(handle));
    pthread_mutex_lock(&lock);
    struct physical *physical = find(handle, stamp);
    if (physical && physical->references > 0) {
        physical->references--;
        write_off_if_unused(physical);
    }
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

/* Mappings. */

CUresult virtual_map(PFN_cuMemMap_v10020 real, CUdeviceptr address, size_t size, size_t offset,
                     CUmemGenericAllocationHandle handle, unsigned long long flags) {
    CUresult result;
    CALL_WITH_RELIEF(result, real(address, size, offset, handle, flags));
    RETURN_IF_FAILED(result);
    struct range range = {address, address + size};
    pthread_mutex_lock(&lock);
    drop_mappings(&at_addresses, range, NEVER);
    bool is_entered = add_mapping(&at_addresses, range, handle);
    pthread_mutex_unlock(&lock);
    if (is_entered || !limit_is_enforced())
        return CUDA_SUCCESS;
    DRIVER_CALL(cuMemUnmap, address, size);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult virtual_unmap(PFN_cuMemUnmap_v10020 real, CUdeviceptr address, size_t size) {
    uint64_t stamp = blocks_stamp();
    RETURN_IF_FAILED(real(address, size));
    pthread_mutex_lock(&lock);
    drop_mappings(&at_addresses, (struct range){address, address + size}, stamp);
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

static bool add_to_array(const CUarrayMapInfo *change) {
    uint64_t array = (uintptr_t)change->resource.array, handle = change->memHandle.memHandle;
    struct range key = {array, array + 1};
    return change->memOperationType != CU_MEM_OPERATION_TYPE_MAP ||
           mappings_has(&in_arrays, key, handle) || add_mapping(&in_arrays, key, handle);
}

/* Entered first, since this call cannot be undone. If it fails, the charge only lasts longer. */
CUresult virtual_map_arrays(PFN_cuMemMapArrayAsync_v11010 real, CUarrayMapInfo *changes,
                            unsigned count, CUstream stream) {
    bool are_entered = true;
    pthread_mutex_lock(&lock);
    for (unsigned i = 0; changes && i < count; i++)
        are_entered &= add_to_array(&changes[i]);
    pthread_mutex_unlock(&lock);
    return are_entered ? real(changes, count, stream)
                       : WITHOUT_BOOKS(CUDA_ERROR_OUT_OF_MEMORY, real(changes, count, stream));
}

void virtual_forget_array(uint64_t array) {
    pthread_mutex_lock(&lock);
    drop_mappings(&in_arrays, (struct range){array, array + 1}, NEVER);
    pthread_mutex_unlock(&lock);
}
