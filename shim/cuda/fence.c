#include "shim/cuda/fence.h"

#include "policy/units.h"
#include "shim/cuda/driver.h"
#include "shim/cuda/streams.h"
#include "shim/os/os.h"

#define SHORTEST_NAP_NS (20 * MICROSECOND)
#define LONGEST_NAP_NS MILLISECOND

enum {
    QUICK_POLLS = 16
};

CUresult fence_record(CUcontext context, struct fence *fence) {
    *fence = (struct fence){context};
    RETURN_IF_FAILED(DRIVER_CALL(cuEventCreate, &fence->event, CU_EVENT_DISABLE_TIMING));
    if (streams_are_followed())
        return CUDA_SUCCESS;
    CUresult result = DRIVER_CALL(cuCtxRecordEvent, context, fence->event);
    if (result != CUDA_SUCCESS)
        fence_destroy(fence);
    return result;
}

CUresult fence_query(const struct fence *fence) {
    return streams_are_followed() ? streams_query(fence->context)
                                  : DRIVER_CALL(cuEventQuery, fence->event);
}

void fence_destroy(struct fence *fence) {
    if (fence->event)
        DRIVER_CALL(cuEventDestroy_v2, fence->event);
    fence->event = NULL;
}

/* The naps grow with the wait, so that they add a few percent to it at most. */
CUresult fence_poll(CUresult (*query)(const void *), const void *subject, uint64_t deadline_ns,
                    bool (*must_stop)(void)) {
    uint64_t nap_ns = SHORTEST_NAP_NS;
    for (unsigned polls = 0;; polls++) {
        CUresult result = query(subject);
        if (LIKELY(result != CUDA_ERROR_NOT_READY))
            return result;
        if (polls < QUICK_POLLS)
            continue;
        if (os_now_ns() >= deadline_ns)
            return result;
        if (must_stop && must_stop())
            return CUDA_ERROR_NOT_PERMITTED;
        os_sleep(nap_ns);
        nap_ns = units_least(nap_ns + nap_ns / 16, LONGEST_NAP_NS);
    }
}

static CUresult query_fence(const void *fence) {
    return fence_query(fence);
}

CUresult fence_await(const struct fence *fence, uint64_t deadline_ns, bool (*must_stop)(void)) {
    return fence_poll(query_fence, fence, deadline_ns, must_stop);
}
