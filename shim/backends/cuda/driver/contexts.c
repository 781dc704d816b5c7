/* Working in a context, and noticing when one dies and takes its blocks with it. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <utlist.h>

#include "base/compiler.h"
#include "base/units.h"
#include "config/settings.h"
#include "policy/budget.h"
#include "shim/backends/cuda/driver/api.h"
#include "shim/backends/cuda/driver/driver.h"
#include "shim/backends/cuda/hooks.h"
#include "shim/backends/cuda/recency/recency.h"
#include "shim/backends/cuda/spill/internal.h"
#include "shim/core/blocks.h"
#include "shim/core/governor.h"
#include "shim/runtime/gate.h"
#include "shim/runtime/log.h"

static _Atomic(CUcontext) last_used, primaries[MAX_DEVICES];
static struct context_set created;
static atomic_bool has_lost_count;

/* Written while a context dies. Its handle must not come back to life until it is forgotten. */
static pthread_rwlock_t lifetimes = PTHREAD_RWLOCK_INITIALIZER;

CUcontext contexts_current(void) {
    CUcontext context = NULL;
    return DRIVER_CALL(cuCtxGetCurrent, &context) == CUDA_SUCCESS ? context : NULL;
}

CUcontext contexts_last_used(void) {
    return last_used;
}

CUcontext contexts_current_owner(void) {
    return green_owner_of(contexts_current());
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

void contexts_begin_birth(void) {
    pthread_rwlock_rdlock(&lifetimes);
}

CUresult contexts_end_birth(CUresult result) {
    pthread_rwlock_unlock(&lifetimes);
    return result;
}

static void begin_death(void) {
    governor_suspend(GATE_BRIEFLY);
    pthread_rwlock_wrlock(&lifetimes);
    layouts_forget_all();
}

static void end_death(void) {
    pthread_rwlock_unlock(&lifetimes);
    governor_resume(GATE_BRIEFLY);
    free_sweep_if_open();
}

/* The driver has freed the blocks, and may give their addresses, and the handle, to others. */
static void forget(CUcontext context) {
    CUcontext expected = context;
    atomic_compare_exchange_strong(&last_used, &expected, NULL);
    context_set_remove(&created, context);
    blocks_write_off_owner(context);
    free_blocks_of(context);
    handles_forget_context(context);
    in_flight_forget(context);
    quiesce_forget_context(context);
    streams_forget_context(context);
    captures_forget_context(context);
}

CUresult contexts_destroy(PFN_cuCtxDestroy_v4000 real, CUcontext context) {
    begin_death();
    CUresult result = real(context);
    if (result == CUDA_SUCCESS)
        forget(context);
    end_death();
    return result;
}

/* Nothing tells whether this destroys the context. It does unless the program has used the long
 * deprecated cuCtxAttach, and with the cache empty a wrong guess only leaves blocks uncharged. */
CUresult contexts_detach(PFN_cuCtxDetach_v2000 real, CUcontext context) {
    governor_suspend(GATE_INDEFINITELY);
    CUresult result = contexts_destroy(real, context);
    governor_resume(GATE_INDEFINITELY);
    return result;
}

CUresult contexts_retain(PFN_cuDevicePrimaryCtxRetain_v7000 real, CUcontext *out, CUdevice device) {
    contexts_begin_birth();
    CUresult result = real(out, device);
    if (result == CUDA_SUCCESS && out && devices_in_range(device))
        primaries[device] = *out;
    return contexts_end_birth(result);
}

/* Asks twice before it gives up, since a wrong "no" would write off live blocks. */
static bool primary_is_active(CUdevice device) {
    unsigned flags;
    int active = 0;
    for (int tries = 0; tries < 2; tries++)
        if (DRIVER_CALL(cuDevicePrimaryCtxGetState, device, &flags, &active) == CUDA_SUCCESS)
            return active;
    return false;
}

/* The CUDA runtime need not retain it through a public function. */
static CUresult handle_of_active_primary(CUdevice device, CUcontext *context) {
    if ((*context = primaries[device]))
        return CUDA_SUCCESS;
    RETURN_IF_FAILED(DRIVER_CALL(cuDevicePrimaryCtxRetain, context, device));
    DRIVER_CALL(cuDevicePrimaryCtxRelease, device);
    return CUDA_SUCCESS;
}

CUcontext contexts_active_primary(CUdevice device) {
    CUcontext context = NULL;
    if (devices_in_range(device) && primary_is_active(device))
        handle_of_active_primary(device, &context);
    return context;
}

void contexts_note_created(CUcontext context) {
    if (context_set_add(&created, context))
        return;
    has_lost_count = true;
    hazards_stop_spill("the program has more contexts than vramgov can wait for");
    LOG_ONCE(LOG_WARN, "trim", "caches are left alone, because the program has over %d contexts",
             CONTEXT_SET_CAPACITY);
}

CUresult contexts_list(struct context_list *list) {
    int device_count = 0;
    list->count = 0;
    if (has_lost_count)
        return CUDA_ERROR_NOT_SUPPORTED;
    RETURN_IF_FAILED(DRIVER_CALL(cuDeviceGetCount, &device_count));
    for (CUdevice device = 0; device < device_count && devices_in_range(device); device++) {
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

CUcontext contexts_begin_release(CUdevice device) {
    begin_death();
    return contexts_active_primary(device);
}

void contexts_end_release(CUdevice device, CUcontext primary, bool has_died) {
    if (primary && (has_died || !primary_is_active(device))) {
        primaries[device] = NULL;
        forget(primary);
    }
    end_death();
}

CUresult contexts_release(PFN_cuDevicePrimaryCtxRelease_v11000 real, CUdevice device) {
    CUcontext primary = contexts_begin_release(device);
    CUresult result = real(device);
    contexts_end_release(device, primary, false);
    return result;
}

CUresult contexts_reset(PFN_cuDevicePrimaryCtxReset_v11000 real, CUdevice device) {
    CUcontext primary = contexts_begin_release(device);
    CUresult result = real(device);
    contexts_end_release(device, primary, result == CUDA_SUCCESS);
    return result;
}

/* A green context has a handle of its own, but is a part of its device's primary context. What is
 * allocated in it lives and dies with the primary, and a wait on the primary covers its work. */

struct green {
    CUgreenCtx handle;
    CUcontext context, primary;
    CUdevice device;
    struct green *next;
};

/* Never held across a driver call. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct green *greens;
static atomic_bool any_seen;

static void enter(struct green *green) {
    pthread_mutex_lock(&lock);
    LL_PREPEND(greens, green);
    pthread_mutex_unlock(&lock);
    any_seen = true;
}

static struct green *take_out(CUgreenCtx handle) {
    struct green *green;
    pthread_mutex_lock(&lock);
    LL_SEARCH_SCALAR(greens, green, handle, handle);
    if (green)
        LL_DELETE(greens, green);
    pthread_mutex_unlock(&lock);
    return green;
}

CUresult green_create(PFN_cuGreenCtxCreate_v12040 real, CUgreenCtx *out,
                      CUdevResourceDesc resources, CUdevice device, unsigned flags) {
    governor_stop_reuse("one context can reach another's memory");
    streams_lose_track("the program has made a green context");
    struct green *green = malloc(sizeof *green);
    if (!green)
        return WITHOUT_BOOKS(CUDA_ERROR_OUT_OF_MEMORY, real(out, resources, device, flags));
    CUresult result;
    CALL_WITH_RELIEF_FOR(devices_or_any(device), 0, result,
                         CONTEXT_BIRTH(real(out, resources, device, flags)));
    if (result != CUDA_SUCCESS) {
        free(green);
        return result;
    }
    *green = (struct green){*out, NULL, contexts_active_primary(device), device};
    DRIVER_CALL(cuCtxFromGreenCtx, &green->context, *out);
    enter(green);
    return CUDA_SUCCESS;
}

/* It holds a reference to the primary context, which may be the last. */
CUresult green_destroy(PFN_cuGreenCtxDestroy_v12040 real, CUgreenCtx handle) {
    struct green *green = take_out(handle);
    if (!green)
        return real(handle);
    CUcontext primary = contexts_begin_release(green->device);
    CUresult result = real(handle);
    if (result == CUDA_SUCCESS && green->context)
        captures_forget_context(green->context);
    contexts_end_release(green->device, primary, false);
    if (result == CUDA_SUCCESS)
        free(green);
    else
        enter(green);
    return result;
}

NOINLINE static CUcontext look_up_owner(CUcontext context) {
    struct green *green;
    pthread_mutex_lock(&lock);
    LL_SEARCH_SCALAR(greens, green, context, context);
    CUcontext owner = green && green->primary ? green->primary : context;
    pthread_mutex_unlock(&lock);
    return owner;
}

CUcontext green_owner_of(CUcontext context) {
    return UNLIKELY(any_seen) && context ? look_up_owner(context) : context;
}
