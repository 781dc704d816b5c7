/* The hooks that create and destroy contexts and streams. Destroying a context frees its blocks,
 * and the driver may then issue their addresses and the context's handle again. */
#include <stdlib.h>

#include "shim/backends/cuda/driver/api.h"
#include "shim/backends/cuda/driver/driver.h"
#include "shim/backends/cuda/hooks.h"
#include "shim/backends/cuda/recency/recency.h"
#include "shim/backends/cuda/spill/spill.h"
#include "shim/core/blocks.h"
#include "shim/core/device.h"
#include "shim/core/governor.h"
#include "shim/core/own_cache.h"
#include "shim/runtime/gate.h"

/* Creation. */

struct call lifetimes_begin_creation(CUdevice device) {
    cuda_check_limits(device);
    bool is_open = cuda_open_device(device) == CUDA_SUCCESS;
    return call_of(CALL_CREATES_CONTEXT, is_open ? device_quota(device) : NULL, 0);
}

void lifetimes_note_creation(CUcontext context) {
    if (!contexts_note_created(context))
        spill_stop("the program has more contexts than vramgov can wait for");
}

CUresult lifetimes_retain(PFN_cuDevicePrimaryCtxRetain_v7000 real, CUcontext *out,
                          CUdevice device) {
    struct call call = lifetimes_begin_creation(device);
    while (call_attempt(&call))
        if ((call.result = real(out, device)) == CUDA_SUCCESS && out && cuda_is_device(device))
            cuda_devices[device].primary = *out;
    return call.result;
}

CUresult lifetimes_create_green(PFN_cuGreenCtxCreate_v12040 real, CUgreenCtx *out,
                                CUdevResourceDesc resources, CUdevice device, unsigned flags) {
    own_cache_stop("one context can reach another's memory");
    streams_lose_track("the program has made a green context");
    struct green *green = malloc(sizeof *green);
    if (!green)
        return UNLESS_LIMITED(CUDA_ERROR_OUT_OF_MEMORY, real(out, resources, device, flags));
    struct call call = lifetimes_begin_creation(device);
    while (call_attempt(&call))
        call.result = real(out, resources, device, flags);
    if (call.result != CUDA_SUCCESS) {
        free(green);
        return call.result;
    }
    *green = (struct green){*out, NULL, contexts_active_primary(device), device};
    DRIVER_CALL(cuCtxFromGreenCtx, &green->context, *out);
    contexts_add_green(green);
    return CUDA_SUCCESS;
}

/* Destruction. */

static void begin_destruction(void) {
    governor_suspend(GATE_BRIEFLY);
    contexts_lock_lifetimes(true);
    layouts_forget_all();
}

static void end_destruction(void) {
    contexts_unlock_lifetimes();
    governor_resume(GATE_BRIEFLY);
    spill_sweep();
}

static void forget(CUcontext context) {
    contexts_forget(context);
    blocks_forget_owner(context);
    spill_forget_context(context);
    handles_forget_context(context);
    queued_frees_forget(context);
    quiesce_forget_context(context);
    streams_forget_context(context);
    captures_forget_context(context);
}

CUresult lifetimes_destroy(PFN_cuCtxDestroy_v4000 real, CUcontext context) {
    begin_destruction();
    CUresult result = real(context);
    if (result == CUDA_SUCCESS)
        forget(context);
    end_destruction();
    return result;
}

/* The driver does not say whether cuCtxDetach destroys the context. It does unless the program has
 * used the deprecated cuCtxAttach. The own cache is emptied first, so a wrong guess only leaves
 * blocks uncharged. */
CUresult lifetimes_detach(PFN_cuCtxDetach_v2000 real, CUcontext context) {
    governor_suspend(GATE_INDEFINITELY);
    CUresult result = lifetimes_destroy(real, context);
    governor_resume(GATE_INDEFINITELY);
    return result;
}

/* Around a call that can destroy a primary context. The first returns that context. */
static CUcontext begin_release(CUdevice device) {
    begin_destruction();
    return contexts_active_primary(device);
}

static void end_release(CUdevice device, CUcontext primary, bool is_destroyed) {
    if (primary && (is_destroyed || !contexts_primary_is_active(device))) {
        cuda_devices[device].primary = NULL;
        forget(primary);
    }
    end_destruction();
}

CUresult lifetimes_release(PFN_cuDevicePrimaryCtxRelease_v11000 real, CUdevice device,
                           bool is_reset) {
    CUcontext primary = begin_release(device);
    CUresult result = real(device);
    end_release(device, primary, is_reset && result == CUDA_SUCCESS);
    return result;
}

/* A green context holds a reference to its primary context, which may be the last. */
CUresult lifetimes_destroy_green(PFN_cuGreenCtxDestroy_v12040 real, CUgreenCtx handle) {
    struct green *green = contexts_take_green(handle);
    if (!green)
        return real(handle);
    CUcontext primary = begin_release(green->device);
    CUresult result = real(handle);
    if (result == CUDA_SUCCESS && green->context)
        captures_forget_context(green->context);
    end_release(green->device, primary, false);
    if (result == CUDA_SUCCESS)
        free(green);
    else
        contexts_add_green(green);
    return result;
}

/* Destroying a stream ends its capture. Whether it captures is asked first: afterwards the handle
 * may already name another thread's stream. */
CUresult lifetimes_destroy_stream(PFN_cuStreamDestroy_v4000 real, CUstream stream) {
    bool was_capturing = captures_may_be_open_on(stream);
    streams_before_destruction(stream);
    CUresult result = real(stream);
    if (was_capturing && result == CUDA_SUCCESS)
        captures_note_end(stream, NULL);
    return result;
}
