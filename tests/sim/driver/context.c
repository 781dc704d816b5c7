/* Contexts and each thread's stack of them. A dead context's handle is the next to be issued. */
#include "tests/sim/driver/sim.h"

enum {
    DEEPEST_STACK = 32,
};

/* The first MOST_DEVICES are the primary contexts. */
static struct CUctx_st contexts[MOST_CONTEXTS];
static uint64_t last_id;

/* With the id, so that a thread which kept a dead context does not get its successor. */
static _Thread_local struct binding {
    CUcontext context;
    uint64_t id;
} stack[DEEPEST_STACK];
static _Thread_local int depth;

static bool is_primary(CUcontext context) {
    return context < contexts + MOST_DEVICES;
}

static CUresult check_handle(CUcontext context) {
    bool is_known = context >= contexts && context < contexts + MOST_CONTEXTS && context->id != 0;
    return is_known && (context->is_alive || is_primary(context)) ? CUDA_SUCCESS
                                                                  : CUDA_ERROR_INVALID_CONTEXT;
}

static CUresult bring_to_life(CUcontext context, CUdevice device) {
    context->cost = option("CUDASIM_CONTEXT_COST", 0);
    TRY(device_take_unattributed(device, context->cost));
    context->id = ++last_id;
    context->device = device;
    context->is_alive = true;
    memset(context->peer_ids, 0, sizeof context->peer_ids);
    context->legacy_stream = stream_create(context, 0);
    context->legacy_stream->is_legacy = true;
    return CUDA_SUCCESS;
}

static void dispose_of(CUcontext context) {
    if (!context->is_alive)
        return;
    queue_wait_for_context(context);
    stream_destroy_all_of(context);
    import_close_all_of(context);
    array_destroy_all_of(context);
    region_destroy_all_of(context);
    host_free_all_of(context);
    device_give_back_unattributed(context->device, context->cost);
    context->is_alive = false;
}

/* A primary context is only ever reset. */
static bool has_been_destroyed(struct binding binding) {
    return !is_primary(binding.context) &&
           (!binding.context->is_alive || binding.context->id != binding.id);
}

CUresult context_current(CUcontext *context) {
    if (depth == 0)
        return CUDA_ERROR_INVALID_CONTEXT;
    struct binding top = stack[depth - 1];
    if (!top.context->is_alive || has_been_destroyed(top))
        return CUDA_ERROR_CONTEXT_IS_DESTROYED;
    *context = top.context->primary ? top.context->primary : top.context;
    return queue_sticky_error();
}

CUresult context_check(void) {
    CUcontext unused;
    return context_current(&unused);
}

CUresult context_wait_for_all(void) {
    for (CUcontext context = contexts; context < contexts + MOST_CONTEXTS; context++)
        if (context->is_alive && !context->primary)
            TRY(queue_wait_for_context(context));
    return CUDA_SUCCESS;
}

int context_slot(CUcontext context) {
    return (int)(context - contexts);
}

int context_count(CUdevice device) {
    int count = 0;
    for (int i = 0; i < MOST_CONTEXTS; i++)
        count += contexts[i].is_alive && !contexts[i].primary && contexts[i].device == device;
    return count;
}

CUresult sim_cuCtxPushCurrent_v2(CUcontext context) {
    TRY(check_handle(context));
    if (depth == DEEPEST_STACK)
        die("a thread has pushed %d contexts", depth);
    stack[depth++] = (struct binding){context, context->id};
    return CUDA_SUCCESS;
}

CUresult sim_cuCtxPopCurrent_v2(CUcontext *popped) {
    if (depth == 0)
        return CUDA_ERROR_INVALID_CONTEXT;
    depth--;
    if (popped)
        *popped = stack[depth].context;
    return CUDA_SUCCESS;
}

CUresult sim_cuCtxSetCurrent(CUcontext context) {
    if (context)
        TRY(check_handle(context));
    sim_cuCtxPopCurrent_v2(NULL);
    return context ? sim_cuCtxPushCurrent_v2(context) : CUDA_SUCCESS;
}

CUresult sim_cuCtxGetCurrent(CUcontext *context) {
    REQUIRE(context);
    *context = depth > 0 ? stack[depth - 1].context : NULL;
    return CUDA_SUCCESS;
}

CUresult sim_cuCtxGetDevice(CUdevice *device) {
    if (depth == 0)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (has_been_destroyed(stack[depth - 1]))
        return CUDA_ERROR_CONTEXT_IS_DESTROYED;
    *device = stack[depth - 1].context->device;
    return CUDA_SUCCESS;
}

CUresult context_resolve(CUcontext *context) {
    if (!*context)
        return context_current(context);
    TRY(check_handle(*context));
    return (*context)->is_alive ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult sim_cuCtxGetDevice_v2(CUdevice *device, CUcontext context) {
    TRY(context_resolve(&context));
    REQUIRE(device);
    *device = context->device;
    return CUDA_SUCCESS;
}

CUresult sim_cuCtxGetId(CUcontext context, unsigned long long *id) {
    TRY(context_resolve(&context));
    REQUIRE(id);
    *id = context->id;
    return CUDA_SUCCESS;
}

CUresult sim_cuCtxCreate_v2(CUcontext *out, unsigned flags, CUdevice device) {
    (void)flags;
    TRY(device_check(device));
    for (CUcontext context = contexts + MOST_DEVICES; context < contexts + MOST_CONTEXTS;
         context++) {
        if (!context->is_alive) {
            TRY(bring_to_life(context, device));
            return sim_cuCtxPushCurrent_v2(*out = context);
        }
    }
    return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult sim_cuCtxCreate_v4(CUcontext *out, CUctxCreateParams *options, unsigned flags,
                            CUdevice device) {
    if (options && (options->numExecAffinityParams > 0 || options->cigParams))
        return unsupported("a context with options");
    return sim_cuCtxCreate_v2(out, flags, device);
}

CUresult sim_cuCtxDestroy_v2(CUcontext context) {
    TRY(check_handle(context));
    if (is_primary(context))
        return CUDA_ERROR_INVALID_CONTEXT;
    dispose_of(context);
    if (depth > 0 && stack[depth - 1].context == context)
        depth--;
    return CUDA_SUCCESS;
}

/* cuCtxAttach is not implemented, so this always drops the last reference. */
CUresult sim_cuCtxDetach(CUcontext context) {
    return sim_cuCtxDestroy_v2(context);
}

/* A green context waits for its own work alone. */
CUresult sim_cuCtxSynchronize_v2(CUcontext context) {
    CUcontext resolved = context;
    TRY(context_resolve(&resolved));
    context = context ? context : stack[depth - 1].context;
    TRY(capture_allows_context_wait(context->primary ? context->primary : context));
    return queue_wait_for_context(context);
}

CUresult sim_cuCtxSynchronize(void) {
    return sim_cuCtxSynchronize_v2(NULL);
}

CUresult sim_cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice device) {
    TRY(device_check(device));
    REQUIRE(out);
    if (!contexts[device].is_alive)
        TRY(bring_to_life(&contexts[device], device));
    *out = &contexts[device];
    contexts[device].retains++;
    return CUDA_SUCCESS;
}

CUresult sim_cuDevicePrimaryCtxRelease_v2(CUdevice device) {
    TRY(device_check(device));
    if (contexts[device].retains == 0)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (--contexts[device].retains == 0)
        dispose_of(&contexts[device]);
    return CUDA_SUCCESS;
}

CUresult sim_cuDevicePrimaryCtxReset_v2(CUdevice device) {
    TRY(device_check(device));
    dispose_of(&contexts[device]);
    return CUDA_SUCCESS;
}

CUresult sim_cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
    TRY(device_check(device));
    *flags = 0;
    *active = contexts[device].is_alive;
    return CUDA_SUCCESS;
}

CUresult sim_cuDeviceGetDevResource(CUdevice device, CUdevResource *out, CUdevResourceType type) {
    int count;
    TRY(sim_cuDeviceGetAttribute(&count, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device));
    REQUIRE(out && type == CU_DEV_RESOURCE_TYPE_SM);
    *out = (CUdevResource){type, .sm.smCount = (unsigned)count};
    return CUDA_SUCCESS;
}

/* How a green context divides the card's processors is not modelled, so one description serves. */
CUresult sim_cuDevResourceGenerateDesc(CUdevResourceDesc *out, CUdevResource *resources,
                                       unsigned count) {
    static char description;
    REQUIRE(out && resources && count > 0 && resources->type == CU_DEV_RESOURCE_TYPE_SM);
    *out = (CUdevResourceDesc)&description;
    return CUDA_SUCCESS;
}

CUresult sim_cuGreenCtxCreate(CUgreenCtx *out, CUdevResourceDesc resources, CUdevice device,
                              unsigned flags) {
    (void)resources;
    REQUIRE(out && flags == CU_GREEN_CTX_DEFAULT_STREAM);
    CUcontext green = contexts + MOST_DEVICES, primary;
    while (green->is_alive)
        if (++green == contexts + MOST_CONTEXTS)
            return CUDA_ERROR_OUT_OF_MEMORY;
    TRY(sim_cuDevicePrimaryCtxRetain(&primary, device));
    *green = (struct CUctx_st){primary, .id = ++last_id, .device = device, .is_alive = true};
    *out = (CUgreenCtx)green;
    return CUDA_SUCCESS;
}

CUresult sim_cuCtxFromGreenCtx(CUcontext *out, CUgreenCtx green) {
    TRY(check_handle((CUcontext)green));
    *out = (CUcontext)green;
    return CUDA_SUCCESS;
}

CUresult sim_cuGreenCtxDestroy(CUgreenCtx handle) {
    CUcontext green = (CUcontext)handle;
    TRY(check_handle(green));
    REQUIRE(green->primary);
    stream_detach_all_of(green);
    green->is_alive = false;
    green->primary = NULL;
    return sim_cuDevicePrimaryCtxRelease_v2(green->device);
}
