/* Waits for queued work before a move or an unmap, without ever blocking in the driver. Call these
 * with LOCK_MOVES, and with no capture open. */
#include <stdatomic.h>
#include <stdint.h>

#include "base/units.h"
#include "base/uuid.h"
#include "os/os.h"
#include "policy/gpu_timeouts.h"
#include "shim/backends/cuda/driver/api.h"
#include "shim/backends/cuda/driver/driver.h"
#include "shim/backends/cuda/spill/internal.h"
#include "shim/runtime/gate.h"

#define RECHECK_NS (2 * MILLISECOND)
#define RECHECK_INTERVAL_NS (20 * MILLISECOND)

/* A fence behind work that has outlasted a wait, so that a persistent kernel costs only one
 * timeout. */
static struct unfinished {
    struct fence fence;
    int device;
} unfinished;

static struct backoff backoff;
static uint64_t late_deadline_ns, granted_ns; /* of the latest drain_late_deadline_ns */
static uint64_t next_recheck_ns;
static atomic_bool is_blocked;
static _Atomic uint64_t last_wait_ns;

uint64_t drain_deadline_ns(void) {
    return os_now_ns() + USUAL_TIMEOUT_NS;
}

uint64_t drain_late_deadline_ns(void) {
    uint64_t now_ns = os_now_ns();
    granted_ns = backoff_timeout_ns(&backoff, now_ns);
    return late_deadline_ns = now_ns + granted_ns;
}

bool drain_is_blocked(void) {
    return is_blocked;
}

uint64_t drain_last_wait_ns(void) {
    return last_wait_ns;
}

static bool covers(struct drain_scope scope, CUcontext context, int device) {
    return context != scope.spared && (scope.device == ANY_DEVICE || scope.device == device);
}

static void remember(struct unfinished work) {
    fence_destroy(&unfinished.fence);
    unfinished = work;
    is_blocked = false;
}

CUresult drain_check_earlier(struct drain_scope scope) {
    if (!unfinished.fence.event || !covers(scope, unfinished.fence.context, unfinished.device))
        return CUDA_SUCCESS;
    uint64_t now_ns = os_now_ns(), deadline_ns = now_ns < next_recheck_ns ? 0 : now_ns + RECHECK_NS;
    next_recheck_ns = deadline_ns ? now_ns + RECHECK_INTERVAL_NS : next_recheck_ns;
    CUresult result = fence_await(&unfinished.fence, deadline_ns, gate_is_closing);
    if (result != CUDA_ERROR_NOT_READY && result != CUDA_ERROR_NOT_PERMITTED) {
        remember((struct unfinished){0});
        return CUDA_SUCCESS;
    }
    backoff_note_still_running(&backoff, os_now_ns());
    is_blocked = true;
    return CUDA_ERROR_NOT_READY;
}

static CUresult drain_current(struct drain_scope scope, CUcontext context, uint64_t deadline_ns) {
    struct unfinished work = {0};
    RETURN_IF_FAILED(DRIVER_CALL(cuCtxGetDevice, &work.device));
    if (!covers(scope, context, work.device))
        return CUDA_SUCCESS;
    RETURN_IF_FAILED(fence_record(context, &work.fence));
    CUresult result = fence_await(&work.fence, deadline_ns, gate_is_closing);
    if (result == CUDA_ERROR_NOT_READY) {
        remember(work);
        backoff_note_timeout(&backoff, os_now_ns(),
                             deadline_ns == late_deadline_ns ? granted_ns : USUAL_TIMEOUT_NS);
    } else {
        fence_destroy(&work.fence);
    }
    return result;
}

CUresult drain(struct drain_scope scope, uint64_t deadline_ns) {
    uint64_t start_ns = os_now_ns();
    RETURN_IF_FAILED(drain_check_earlier(scope));
    struct context_list all;
    RETURN_IF_FAILED(contexts_list(&all));
    for (size_t i = 0; i < all.count; i++) {
        if (all.items[i] == scope.spared)
            continue;
        RETURN_IF_FAILED(contexts_push(all.items[i]));
        CUresult result = drain_current(scope, all.items[i], deadline_ns);
        contexts_pop();
        RETURN_IF_FAILED(result);
    }
    if (scope.device == ANY_DEVICE && !scope.spared)
        last_wait_ns = os_now_ns() - start_ns;
    return CUDA_SUCCESS;
}

/* The fence's event was destroyed with the context. */
void drain_forget_context(CUcontext context) {
    if (unfinished.fence.context == context) {
        unfinished.fence.event = NULL;
        is_blocked = false;
    }
}
