#include "tests/sim/driver/entry.h"

enum {
    MOST_URGENT_PRIORITY = -5
};

static CUstream streams;

CUstream stream_list(void) {
    return streams;
}

uint64_t stream_count(void) {
    uint64_t count;
    CUstream stream;
    DL_COUNT(streams, stream, count);
    return count;
}

CUstream stream_create(CUcontext context, unsigned flags) {
    static uint64_t last_id;
    CUstream stream = new_object(sizeof *stream);
    stream->id = ++last_id;
    stream->context = context;
    stream->is_blocking = !(flags & CU_STREAM_NON_BLOCKING);
    DL_APPEND(streams, stream);
    return stream;
}

static void destroy(CUstream stream) {
    capture_abandon(stream);
    queue_poll_mark(queue_mark(stream)); /* blocked work outlives its stream */
    DL_DELETE(streams, stream);
    free(stream);
}

void stream_destroy_all_of(CUcontext context) {
    CUstream stream, next;
    DL_FOREACH_SAFE(streams, stream, next) {
        if (stream->context == context)
            destroy(stream);
    }
}

void stream_detach_all_of(CUcontext green) {
    for (CUstream stream = streams; stream; stream = stream->next) {
        if (stream->green == green) {
            capture_abandon(stream);
            stream->is_detached = true;
        }
    }
}

static CUstream per_thread_stream(CUcontext context) {
    static _Thread_local uint64_t id_by_device[MOST_DEVICES];
    CUstream stream;
    DL_SEARCH_SCALAR(streams, stream, id, id_by_device[context->device]);
    if (!stream || stream->context != context)
        stream = stream_create(context, 0);
    id_by_device[context->device] = stream->id;
    return stream;
}

CUresult stream_resolve(CUstream handle, CUstream *stream) {
    if (!handle)
        handle = entry_is_per_thread() ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
    if (handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD) {
        CUcontext context;
        TRY(context_current(&context));
        *stream = handle == CU_STREAM_LEGACY ? context->legacy_stream : per_thread_stream(context);
        return CUDA_SUCCESS;
    }
    DL_FOREACH(streams, *stream) {
        if (*stream == handle)
            return handle->is_detached ? CUDA_ERROR_CONTEXT_IS_DESTROYED : queue_sticky_error();
    }
    return CUDA_ERROR_INVALID_HANDLE;
}

CUresult sim_cuStreamCreateWithPriority(CUstream *out, unsigned flags, int priority) {
    CUcontext context;
    TRY(context_current(&context));
    REQUIRE(out && flags <= CU_STREAM_NON_BLOCKING);
    *out = stream_create(context, flags);
    (*out)->priority = priority;
    TRY(sim_cuCtxGetCurrent(&context));
    (*out)->green = context->primary ? context : NULL;
    return CUDA_SUCCESS;
}

CUresult sim_cuGreenCtxStreamCreate(CUstream *out, CUgreenCtx handle, unsigned flags,
                                    int priority) {
    CUcontext green;
    TRY(sim_cuCtxFromGreenCtx(&green, handle));
    REQUIRE(out && green->primary && flags == CU_STREAM_NON_BLOCKING);
    *out = stream_create(green->primary, flags);
    (*out)->priority = priority;
    (*out)->green = green;
    (*out)->is_from_green_call = true;
    return CUDA_SUCCESS;
}

/* The context that the program made it in. A default stream has that of the thread. */
static CUresult context_of(CUstream handle, CUstream stream, CUcontext *context) {
    if (stream != handle)
        return sim_cuCtxGetCurrent(context);
    *context = stream->green ? stream->green : stream->context;
    return CUDA_SUCCESS;
}

CUresult sim_cuStreamGetCtx(CUstream handle, CUcontext *context) {
    CUstream stream;
    TRY(stream_resolve(handle, &stream));
    REQUIRE(context);
    if (stream->is_from_green_call && !option("CUDASIM_GREEN_STREAM_CONTEXT", true))
        return CUDA_ERROR_NOT_SUPPORTED;
    return context_of(handle, stream, context);
}

CUresult sim_cuStreamGetCtx_v2(CUstream handle, CUcontext *context, CUgreenCtx *green) {
    CUstream stream;
    CUcontext own;
    TRY(stream_resolve(handle, &stream));
    TRY(context_of(handle, stream, &own));
    if (context)
        *context = stream->context;
    if (green)
        *green = own->primary ? (CUgreenCtx)own : NULL;
    return CUDA_SUCCESS;
}

/* NVIDIA's libcu++ keeps this call away from a stream that is being captured. */
CUresult sim_cuStreamGetId(CUstream stream, unsigned long long *id) {
    TRY(stream_resolve(stream, &stream));
    REQUIRE(id);
    if (stream->capture)
        return capture_ruin(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    *id = stream->id;
    return CUDA_SUCCESS;
}

CUresult sim_cuStreamCreate(CUstream *out, unsigned flags) {
    return sim_cuStreamCreateWithPriority(out, flags, 0);
}

CUresult sim_cuStreamDestroy_v2(CUstream handle) {
    CUstream stream;
    TRY(stream_resolve(handle, &stream));
    if (stream != handle)
        return CUDA_ERROR_INVALID_HANDLE;
    destroy(stream);
    return CUDA_SUCCESS;
}

CUresult sim_cuStreamGetPriority(CUstream stream, int *priority) {
    TRY(stream_resolve(stream, &stream));
    *priority = stream->priority;
    return CUDA_SUCCESS;
}

CUresult sim_cuCtxGetStreamPriorityRange(int *least, int *greatest) {
    TRY(context_check());
    if (least)
        *least = 0;
    if (greatest)
        *greatest = MOST_URGENT_PRIORITY;
    return CUDA_SUCCESS;
}

CUresult sim_cuStreamSynchronize(CUstream stream) {
    TRY(stream_resolve(stream, &stream));
    TRY(capture_allows_use_of(stream));
    return queue_wait_for_stream(stream);
}

CUresult sim_cuStreamQuery(CUstream stream) {
    TRY(stream_resolve(stream, &stream));
    TRY(capture_allows_use_of(stream));
    return queue_poll_stream(stream);
}
