/* Working in a context, and noticing when one dies and takes its blocks with it. */
#pragma once

#include <stdbool.h>

#include "policy/budget.h"
#include "shim/cuda/context_set.h"

/* These give NULL if there is none. */
CUcontext contexts_current(void);
CUcontext contexts_current_owner(void); /* with which an allocation made now would die */
CUcontext contexts_active_primary(CUdevice device);

/* The context in which the program last took memory, or NULL if that one has died. */
CUcontext contexts_last_used(void);
void contexts_note_use(CUcontext owner);

/* Every context that is alive, but for green ones, whose work counts as their primary's. */
struct context_list {
    CUcontext items[MOST_DEVICES + CONTEXT_SET_CAPACITY];
    size_t count;
};

CUresult contexts_list(struct context_list *list);
void contexts_note_created(CUcontext context);

/* Whether a call on a context failed because it has died, by a route that is not hooked. */
static inline bool contexts_says_dead(CUresult result) {
    return result == CUDA_ERROR_INVALID_CONTEXT || result == CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult contexts_push(CUcontext context);
void contexts_pop(void);
CUresult contexts_synchronize(CUcontext context);

/* Around a driver call that can bring a context to life. The second passes on its result. */
void contexts_begin_birth(void);
CUresult contexts_end_birth(CUresult result);
#define CONTEXT_BIRTH(call) (contexts_begin_birth(), contexts_end_birth(call))

/* Around a driver call that can end a device's primary context, which the first returns. */
CUcontext contexts_begin_release(CUdevice device);
void contexts_end_release(CUdevice device, CUcontext primary, bool has_died);

CUresult contexts_retain(PFN_cuDevicePrimaryCtxRetain_v7000 real, CUcontext *out, CUdevice device);
CUresult contexts_destroy(PFN_cuCtxDestroy_v4000 real, CUcontext context);
CUresult contexts_detach(PFN_cuCtxDetach_v2000 real, CUcontext context);
CUresult contexts_release(PFN_cuDevicePrimaryCtxRelease_v11000 real, CUdevice device);
CUresult contexts_reset(PFN_cuDevicePrimaryCtxReset_v11000 real, CUdevice device);
