#include "shim/cuda/spill/drain.h"

#include "shim/cuda/contexts.h"
#include "shim/cuda/driver.h"
#include "shim/os/os.h"

#define GLANCE_NS (2 * MILLISECOND)

/* So that one persistent kernel costs the program one wait. */
static struct {
    CUcontext context;
    CUevent event;
} unfinished;

static CUresult poll_until(CUevent event, uint64_t deadline_ns) {
    for (unsigned polls = 0;; polls++) {
        CUresult result = DRIVER_CALL(cuEventQuery, event);
        if (result != CUDA_ERROR_NOT_READY || os_now_ns() >= deadline_ns)
            return result;
        if (polls >= 16)
            os_sleep(50 * MICROSECOND);
    }
}

static void remember(CUcontext context, CUevent event) {
    if (unfinished.event)
        DRIVER_CALL(cuEventDestroy_v2, unfinished.event);
    unfinished.context = context;
    unfinished.event = event;
}

CUresult drain_check_earlier(CUcontext spared) {
    if (!unfinished.event || unfinished.context == spared)
        return CUDA_SUCCESS;
    if (poll_until(unfinished.event, os_now_ns() + GLANCE_NS) == CUDA_ERROR_NOT_READY)
        return CUDA_ERROR_NOT_READY;
    remember(NULL, NULL);
    return CUDA_SUCCESS;
}

static CUresult drain_current(CUcontext context, uint64_t deadline_ns) {
    CUevent event = NULL;
    RETURN_IF_FAILED(DRIVER_CALL(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING));
    CUresult result = DRIVER_CALL(cuCtxRecordEvent, context, event);
    if (result == CUDA_SUCCESS)
        result = poll_until(event, deadline_ns);
    if (result == CUDA_ERROR_NOT_READY)
        remember(context, event);
    else
        DRIVER_CALL(cuEventDestroy_v2, event);
    return result;
}

CUresult drain(CUcontext spared, uint64_t deadline_ns) {
    RETURN_IF_FAILED(drain_check_earlier(spared));
    struct context_list all;
    RETURN_IF_FAILED(contexts_list(&all));
    for (size_t i = 0; i < all.count; i++) {
        if (all.items[i] == spared)
            continue;
        RETURN_IF_FAILED(contexts_push(all.items[i]));
        CUresult result = drain_current(all.items[i], deadline_ns);
        contexts_pop();
        RETURN_IF_FAILED(result);
    }
    return CUDA_SUCCESS;
}

/* The event has died with it. */
void drain_forget_context(CUcontext context) {
    if (unfinished.context == context)
        unfinished.event = NULL;
}
