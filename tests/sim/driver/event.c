#include "tests/sim/driver/sim.h"

struct CUevent_st {
    CUcontext context;
    struct mark mark;
    uint64_t capture_id; /* if last recorded in a capture */
};

static uint64_t alive_count;

uint64_t event_count(void) {
    return alive_count;
}

static struct capture *open_capture_of(CUevent event) {
    for (CUstream stream = stream_list(); stream; stream = stream->next)
        if (stream->capture && stream->capture->id == event->capture_id)
            return stream->capture;
    return NULL;
}

CUresult sim_cuEventCreate(CUevent *out, unsigned flags) {
    (void)flags;
    CUcontext context;
    TRY(context_current(&context));
    *out = new_object(sizeof **out);
    (*out)->context = context;
    alive_count++;
    return CUDA_SUCCESS;
}

CUresult sim_cuEventDestroy_v2(CUevent event) {
    if (!event)
        return CUDA_ERROR_INVALID_HANDLE;
    free(event);
    alive_count--;
    return CUDA_SUCCESS;
}

CUresult sim_cuEventRecord(CUevent event, CUstream stream) {
    TRY(stream_resolve(stream, &stream));
    if (!event || event->context != stream->context)
        return CUDA_ERROR_INVALID_HANDLE;
    TRY(queue_submit(stream, (struct work){0}));
    event->capture_id = stream->capture ? stream->capture->id : 0;
    event->mark = queue_mark(stream);
    return CUDA_SUCCESS;
}

CUresult sim_cuEventSynchronize(CUevent event) {
    struct capture *capture = open_capture_of(event);
    return capture ? capture_ruin(capture, CUDA_ERROR_CAPTURED_EVENT)
                   : queue_wait_for_mark(event->mark);
}

CUresult sim_cuEventQuery(CUevent event) {
    TRY(capture_allows_unsafe_call());
    struct capture *capture = open_capture_of(event);
    return capture ? capture_ruin(capture, CUDA_ERROR_CAPTURED_EVENT)
                   : queue_poll_mark(event->mark);
}

CUresult sim_cuCtxRecordEvent(CUcontext context, CUevent event) {
    unsigned long long id;
    if (!context)
        return CUDA_ERROR_INVALID_CONTEXT;
    TRY(sim_cuCtxGetId(context, &id));
    struct mark mark = queue_mark_context(context);
    if (!event || event->context != mark.context)
        return CUDA_ERROR_INVALID_HANDLE;
    TRY(queue_sticky_error());
    TRY(capture_allows_context_wait(mark.context));
    event->capture_id = 0;
    event->mark = mark;
    return CUDA_SUCCESS;
}

/* Waiting for a captured event draws the stream into that capture. */
CUresult sim_cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    (void)flags;
    TRY(stream_resolve(stream, &stream));
    struct capture *capture = open_capture_of(event);
    if (!capture)
        return queue_submit(stream, (struct work){.after = event->mark});
    if (stream->is_legacy || (stream->capture && stream->capture != capture))
        return capture_ruin(capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
    stream->capture = capture;
    return CUDA_SUCCESS;
}
