#include "shim/cuda/green.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <utlist.h>

#include "shim/cuda/backend.h"
#include "shim/cuda/captures.h"
#include "shim/cuda/contexts.h"
#include "shim/cuda/devices.h"
#include "shim/cuda/driver.h"
#include "shim/cuda/streams.h"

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

APART static CUcontext look_up_owner(CUcontext context) {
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
