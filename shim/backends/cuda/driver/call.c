/* Takes a call of the program's to the driver, inside the gate or lock that its kind needs, and
 * repeats it after reclaiming if it runs out of memory. */
#include <stdbool.h>

#include "base/compiler.h"
#include "shim/backends/cuda/driver/api.h"
#include "shim/backends/cuda/driver/driver.h"
#include "shim/core/alloc.h"
#include "shim/core/device.h"
#include "shim/core/governor.h"
#include "shim/core/quota.h"
#include "shim/core/registry.h"

struct call call_allocates(struct quota *quota, uint64_t bytes) {
    governor_note_work(BACKEND_CUDA);
    struct call call = call_of(CALL_ALLOCATES, quota, bytes);
    return alloc_begin(&call.alloc) ? call : call_answered(CUDA_ERROR_OUT_OF_MEMORY);
}

static bool enter_guard(struct call *call) {
    if (call->kind == CALL_CREATES_CONTEXT)
        contexts_lock_lifetimes(false);
    if (call->kind != CALL_SUBMITS_WORK || submit_gate_enter())
        return true;
    call->result = CUDA_ERROR_OUT_OF_MEMORY;
    return false;
}

static void leave_guard(const struct call *call) {
    if (call->kind == CALL_SUBMITS_WORK)
        submit_gate_leave();
    if (call->kind == CALL_CREATES_CONTEXT)
        contexts_unlock_lifetimes();
}

/* A call that names no device has run out on the current one. */
COLD static bool retry(struct call *call) {
    CUdevice device = 0;
    if (!call->alloc.quota && DRIVER_CALL(cuCtxGetDevice, &device) == CUDA_SUCCESS &&
        cuda_open_device(device) == CUDA_SUCCESS)
        call->alloc.quota = device_quota(device);
    return alloc_retry(&call->alloc);
}

static void finish(struct call *call) {
    call->state = CALL_DONE;
    if (UNLIKELY(call->alloc.retries > 0) && call->kind != CALL_ALLOCATES)
        alloc_abort(&call->alloc);
    if (LIKELY(call->result == CUDA_SUCCESS) && call->kind != CALL_PLAIN)
        governor_note_work(BACKEND_CUDA);
    if (UNLIKELY(call->result != CUDA_SUCCESS) && call->on_failure)
        call->on_failure(call->subject);
}

HOT NOINLINE bool call_advance(struct call *call) {
    if (call->state == CALL_MADE) {
        leave_guard(call);
    } else if (LIKELY(enter_guard(call))) {
        call->state = CALL_MADE;
        return true;
    }
    call->state = CALL_MADE;
    while (UNLIKELY(call->result == CUDA_ERROR_OUT_OF_MEMORY) && call->kind != CALL_PLAIN &&
           retry(call))
        if (enter_guard(call))
            return true;
    finish(call);
    return false;
}

CUresult cuda_commit(struct alloc *alloc, CUresult result, CUcontext owner) {
    if (result != CUDA_SUCCESS) {
        alloc_abort(alloc);
        return result;
    }
    contexts_note_use(owner ? owner : contexts_current_owner());
    alloc_commit(alloc);
    cuda_measure_card_once(alloc->quota->device);
    return CUDA_SUCCESS;
}
