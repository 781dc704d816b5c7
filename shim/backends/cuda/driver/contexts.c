/* The program's contexts: which exist, which is current, and which owns an allocation.
 *
 * A green context has a handle of its own, but is part of its device's primary context. What is
 * allocated in it is freed with the primary, and a wait on the primary covers its work. */
#include <pthread.h>
#include <stdatomic.h>
#include <utlist.h>

#include "base/compiler.h"
#include "base/units.h"
#include "base/uuid.h"
#include "config/settings.h"
#include "os/lock.h"
#include "shim/backends/cuda/driver/api.h"
#include "shim/backends/cuda/driver/driver.h"
#include "shim/runtime/log.h"

struct cuda_device cuda_devices[MAX_DEVICES];

static _Atomic(CUcontext) last_used;
static struct context_set created;
static atomic_bool has_lost_count;
static pthread_rwlock_t lifetimes = PTHREAD_RWLOCK_INITIALIZER;

/* Guarded by LOCK_BACKEND_RECORDS. */
static struct green *greens;
static atomic_bool has_seen_green;

CUcontext contexts_current(void) {
    CUcontext context = NULL;
    return DRIVER_CALL(cuCtxGetCurrent, &context) == CUDA_SUCCESS ? context : NULL;
}

CUcontext contexts_last_used(void) {
    return last_used;
}

CUcontext contexts_current_owner(void) {
    return contexts_owner_of(contexts_current());
}

void contexts_note_use(CUcontext owner) {
    if (owner && last_used != owner)
        last_used = owner;
}

CUresult contexts_push(CUcontext context) {
    return DRIVER_CALL(cuCtxPushCurrent_v2, context);
}

void contexts_pop(void) {
    CUcontext popped;
    DRIVER_CALL(cuCtxPopCurrent_v2, &popped);
}

CUresult contexts_synchronize(CUcontext context) {
    if (LIKELY(contexts_current() == context))
        return DRIVER_CALL(cuCtxSynchronize, );
    CUresult result = contexts_push(context);
    if (result == CUDA_SUCCESS) {
        result = DRIVER_CALL(cuCtxSynchronize, );
        contexts_pop();
    }
    return result;
}

void contexts_lock_lifetimes(bool is_exclusive) {
    lock_note_taking(LOCK_CONTEXT_LIFETIMES);
    (is_exclusive ? pthread_rwlock_wrlock : pthread_rwlock_rdlock)(&lifetimes);
}

void contexts_unlock_lifetimes(void) {
    pthread_rwlock_unlock(&lifetimes);
    lock_note_release(LOCK_CONTEXT_LIFETIMES);
}

/* Retries a failed query, since a wrong "no" would drop live blocks from the block table. */
bool contexts_primary_is_active(CUdevice device) {
    unsigned flags;
    int active = 0;
    for (int tries = 0; tries < 2; tries++)
        if (DRIVER_CALL(cuDevicePrimaryCtxGetState, device, &flags, &active) == CUDA_SUCCESS)
            return active;
    return false;
}

/* The CUDA runtime may have retained the primary context through a private function, unseen. */
static CUresult handle_of_active_primary(CUdevice device, CUcontext *context) {
    if ((*context = cuda_devices[device].primary))
        return CUDA_SUCCESS;
    RETURN_IF_FAILED(DRIVER_CALL(cuDevicePrimaryCtxRetain, context, device));
    DRIVER_CALL(cuDevicePrimaryCtxRelease, device);
    return CUDA_SUCCESS;
}

CUcontext contexts_active_primary(CUdevice device) {
    CUcontext context = NULL;
    if (cuda_is_device(device) && contexts_primary_is_active(device))
        handle_of_active_primary(device, &context);
    return context;
}

bool contexts_note_created(CUcontext context) {
    if (context_set_add(&created, context))
        return true;
    has_lost_count = true;
    LOG_ONCE(LOG_WARN, "trim", "caches are left alone, because the program has over %d contexts",
             CONTEXT_SET_CAPACITY);
    return false;
}

void contexts_forget(CUcontext context) {
    atomic_compare_exchange_strong(&last_used, &(CUcontext){context}, NULL);
    context_set_remove(&created, context);
}

CUresult contexts_list(struct context_list *list) {
    int device_count = 0;
    list->count = 0;
    if (has_lost_count)
        return CUDA_ERROR_NOT_SUPPORTED;
    RETURN_IF_FAILED(DRIVER_CALL(cuDeviceGetCount, &device_count));
    for (CUdevice device = 0; device < device_count && cuda_is_device(device); device++) {
        unsigned flags;
        int is_active = 0;
        RETURN_IF_FAILED(DRIVER_CALL(cuDevicePrimaryCtxGetState, device, &flags, &is_active));
        if (is_active)
            RETURN_IF_FAILED(handle_of_active_primary(device, &list->items[list->count++]));
    }
    for (size_t i = 0; i < COUNT_OF(created.slots); i++)
        list->count += (list->items[list->count] = created.slots[i]) != NULL;
    return CUDA_SUCCESS;
}

/* Green contexts. */

void contexts_add_green(struct green *green) {
    lock_take(LOCK_BACKEND_RECORDS);
    LL_PREPEND(greens, green);
    lock_release(LOCK_BACKEND_RECORDS);
    has_seen_green = true;
}

struct green *contexts_take_green(CUgreenCtx handle) {
    struct green *green;
    lock_take(LOCK_BACKEND_RECORDS);
    LL_SEARCH_SCALAR(greens, green, handle, handle);
    if (green)
        LL_DELETE(greens, green);
    lock_release(LOCK_BACKEND_RECORDS);
    return green;
}

NOINLINE static CUcontext look_up_owner(CUcontext context) {
    struct green *green;
    lock_take(LOCK_BACKEND_RECORDS);
    LL_SEARCH_SCALAR(greens, green, context, context);
    CUcontext owner = green && green->primary ? green->primary : context;
    lock_release(LOCK_BACKEND_RECORDS);
    return owner;
}

CUcontext contexts_owner_of(CUcontext context) {
    return UNLIKELY(has_seen_green) && context ? look_up_owner(context) : context;
}
