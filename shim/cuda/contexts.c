#include "shim/cuda/contexts.h"

#include <stdatomic.h>

#include "shim/cuda/captures.h"
#include "shim/cuda/driver.h"
#include "shim/cuda/pools.h"
#include "shim/governor.h"

static _Atomic(CUcontext) last_used;

CUcontext contexts_current(void) {
    CUcontext context = NULL;
    return DRIVER_CALL(cuCtxGetCurrent, &context) == CUDA_SUCCESS ? context : NULL;
}

CUcontext contexts_last_used(void) {
    return last_used;
}

void contexts_note_use(CUcontext context) {
    if (context && last_used != context)
        last_used = context;
}

CUresult contexts_push(CUcontext context) {
    return DRIVER_CALL(cuCtxPushCurrent_v2, context);
}

void contexts_pop(void) {
    CUcontext popped;
    DRIVER_CALL(cuCtxPopCurrent_v2, &popped);
}

CUresult contexts_synchronize(CUcontext context) {
    if (contexts_current() == context)
        return DRIVER_CALL(cuCtxSynchronize, );
    CUresult result = contexts_push(context);
    if (result == CUDA_SUCCESS) {
        result = DRIVER_CALL(cuCtxSynchronize, );
        contexts_pop();
    }
    return result;
}

/* The driver has freed the blocks, and may give their addresses, and the handle, to others. */
static void forget(CUcontext context) {
    CUcontext expected = context;
    atomic_compare_exchange_strong(&last_used, &expected, NULL);
    books_forget_owner(context);
    pools_forget_context(context);
    captures_forget_context(context);
}

CUresult contexts_destroy(PFN_cuCtxDestroy_v4000 real, CUcontext context) {
    if (!governor_is_active())
        return real(context);
    governor_suspend(GATE_BRIEFLY);
    CUresult result = real(context);
    if (result == CUDA_SUCCESS)
        forget(context);
    governor_resume(GATE_BRIEFLY);
    return result;
}

/* Nothing tells whether this destroys the context. With the cache empty, forgetting is right
 * either way: a live block that vramgov does not know is simply freed by the driver. */
CUresult contexts_detach(PFN_cuCtxDetach_v2000 real, CUcontext context) {
    if (!governor_is_active())
        return real(context);
    governor_suspend(GATE_INDEFINITELY);
    CUresult result = contexts_destroy(real, context);
    governor_resume(GATE_INDEFINITELY);
    return result;
}

static bool primary_is_active(CUdevice device) {
    unsigned flags;
    int active = 0;
    return DRIVER_CALL(cuDevicePrimaryCtxGetState, device, &flags, &active) == CUDA_SUCCESS &&
           active;
}

/* Asked of the driver, since the CUDA runtime need not retain it through a public function. */
CUcontext contexts_active_primary(CUdevice device) {
    CUcontext context = NULL;
    if (!primary_is_active(device) ||
        DRIVER_CALL(cuDevicePrimaryCtxRetain, &context, device) != CUDA_SUCCESS)
        return NULL;
    DRIVER_CALL(cuDevicePrimaryCtxRelease, device);
    return context;
}

static CUresult end_primary(CUresult (*real)(CUdevice), CUdevice device, bool always_dies) {
    if (!governor_is_active())
        return real(device);
    governor_suspend(GATE_BRIEFLY);
    CUcontext context = contexts_active_primary(device);
    CUresult result = real(device);
    if (context && ((always_dies && result == CUDA_SUCCESS) || !primary_is_active(device)))
        forget(context);
    governor_resume(GATE_BRIEFLY);
    return result;
}

CUresult contexts_release(PFN_cuDevicePrimaryCtxRelease_v11000 real, CUdevice device) {
    return end_primary(real, device, false);
}

CUresult contexts_reset(PFN_cuDevicePrimaryCtxReset_v11000 real, CUdevice device) {
    return end_primary(real, device, true);
}
