/* Stream capture, and the calls that ruin one. */
#include "tests/sim/driver/sim.h"

static _Thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

CUresult capture_ruin(struct capture *capture, CUresult error) {
    capture->is_ruined = true;
    return error;
}

static CUresult ruin_all(bool (*conflicts)(CUstream capturing, CUcontext), CUcontext context,
                         CUresult error) {
    CUresult result = CUDA_SUCCESS;
    for (CUstream stream = stream_list(); stream; stream = stream->next)
        if (stream->capture && conflicts(stream, context))
            result = capture_ruin(stream->capture, error);
    return result;
}

static bool bars_this_thread(CUstream capturing, CUcontext unused) {
    (void)unused;
    const struct capture *capture = capturing->capture;
    if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
        return false;
    if (pthread_equal(capture->thread, pthread_self()))
        return capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
           capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

static bool is_in_context(CUstream capturing, CUcontext context) {
    return capturing->context == context;
}

static bool blocks_legacy_stream(CUstream capturing, CUcontext context) {
    return capturing->context == context && capturing->is_blocking;
}

CUresult capture_allows_unsafe_call(void) {
    return ruin_all(bars_this_thread, NULL, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

/* From any thread, in any mode. */
CUresult capture_allows_context_wait(CUcontext context) {
    return ruin_all(is_in_context, context, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

CUresult capture_allows_use_of(CUstream stream) {
    if (stream->capture)
        return capture_ruin(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return stream->is_legacy
               ? ruin_all(blocks_legacy_stream, stream->context, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)
               : CUDA_SUCCESS;
}

/* Returns the graph, or NULL if the capture was ruined. */
static CUgraph finish(struct capture *capture) {
    for (CUstream stream = stream_list(); stream; stream = stream->next)
        if (stream->capture == capture)
            stream->capture = NULL;
    CUgraph graph = capture->is_ruined ? NULL : capture->graph;
    if (!graph)
        sim_cuGraphDestroy(capture->graph);
    free(capture);
    return graph;
}

void capture_abandon(CUstream stream) {
    if (stream->capture && stream->capture->origin == stream) {
        stream->capture->is_ruined = true;
        finish(stream->capture);
    }
}

CUresult sim_cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode) {
    static uint64_t last_id;
    TRY(stream_resolve(stream, &stream));
    REQUIRE(mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    if (stream->is_legacy)
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (stream->capture)
        return CUDA_ERROR_ILLEGAL_STATE;
    stream->capture = new_object(sizeof *stream->capture);
    *stream->capture =
        (struct capture){++last_id, mode, pthread_self(), stream, .graph = graph_create()};
    return CUDA_SUCCESS;
}

CUresult sim_cuStreamBeginCapture(CUstream stream) {
    return sim_cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
}

CUresult sim_cuStreamEndCapture(CUstream stream, CUgraph *out) {
    TRY(stream_resolve(stream, &stream));
    struct capture *capture = stream->capture;
    if (!capture)
        return CUDA_ERROR_ILLEGAL_STATE;
    if (capture->origin != stream)
        return capture_ruin(capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
        !pthread_equal(capture->thread, pthread_self()))
        return CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
    *out = finish(capture);
    return *out ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult sim_cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    TRY(stream_resolve(stream, &stream));
    for (CUstream other = stream_list(); stream->is_legacy && other; other = other->next)
        if (other->capture && blocks_legacy_stream(other, stream->context))
            return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT; /* asking does no damage */
    *status = !stream->capture             ? CU_STREAM_CAPTURE_STATUS_NONE
              : stream->capture->is_ruined ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                           : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
}

/* Captured nodes run in order, so there are none to depend on. */
CUresult sim_cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status,
                                       cuuint64_t *id, CUgraph *graph, const CUgraphNode **nodes,
                                       size_t *node_count) {
    TRY(sim_cuStreamIsCapturing(stream, status));
    TRY(stream_resolve(stream, &stream));
    if (id && stream->capture)
        *id = stream->capture->id;
    if (graph && stream->capture)
        *graph = stream->capture->graph;
    if (nodes)
        *nodes = NULL;
    if (node_count)
        *node_count = 0;
    return CUDA_SUCCESS;
}

CUresult sim_cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    REQUIRE(mode && *mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    CUstreamCaptureMode previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}
