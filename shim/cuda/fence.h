/* Learns that a context's queued work is done, without ever blocking in the driver. No capture may
 * be open, since these would ruin it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "shim/cuda/api.h"

struct fence {
    CUcontext context;
    CUevent event; /* NULL if there is no fence */
};

/* Behind all the work that the context has queued now, in any stream. It must be current. */
CUresult fence_record(CUcontext context, struct fence *fence);

/* CUDA_ERROR_NOT_READY while some of that work is left. With an old driver (streams.h), later work
 * counts too. */
CUresult fence_query(const struct fence *fence);
void fence_destroy(struct fence *fence);

/* Polls until the deadline, and then gives CUDA_ERROR_NOT_READY. Gives CUDA_ERROR_NOT_PERMITTED as
 * soon as `must_stop` says so, which may be NULL. */
CUresult fence_await(const struct fence *fence, uint64_t deadline_ns, bool (*must_stop)(void));

/* The same for any query. */
CUresult fence_poll(CUresult (*query)(const void *), const void *subject, uint64_t deadline_ns,
                    bool (*must_stop)(void));
