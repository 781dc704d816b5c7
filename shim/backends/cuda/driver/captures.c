/* Keeps the gate closed while any stream captures. A wait or a free on any thread would ruin the
 * capture, and a ruined capture stays open until it is ended. */
#include <pthread.h>
#include <stdlib.h>
#include <utlist.h>

#include "config/settings.h"
#include "shim/backends/cuda/driver/api.h"
#include "shim/backends/cuda/driver/driver.h"
#include "shim/backends/cuda/hooks.h"
#include "shim/backends/cuda/spill/internal.h"
#include "shim/core/governor.h"
#include "shim/core/graph_reach.h"
#include "shim/runtime/gate.h"
#include "shim/runtime/log.h"

/* Each holds the gate closed once. */
struct capture {
    CUstream origin;
    pthread_t thread;         /* tells one thread's default stream from another's */
    CUcontext context, owner; /* these differ in a green context */
    uint64_t began;
    struct capture *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct capture *captures;

CUstream captures_explicit_handle(CUstream stream, bool per_thread) {
    return !stream && per_thread ? CU_STREAM_PER_THREAD : stream;
}

static bool began_on(const struct capture *capture, const void *stream) {
    return capture->origin == stream &&
           (stream != CU_STREAM_PER_THREAD || pthread_equal(capture->thread, pthread_self()));
}

static bool belongs_to(const struct capture *capture, const void *context) {
    return capture->context == context || capture->owner == context;
}

/* Closes the oldest match only: the stream may already have begun its next capture. */
static bool close_one(bool (*matches)(const struct capture *, const void *), const void *key,
                      CUgraph graph) {
    pthread_mutex_lock(&lock);
    struct capture *capture = captures;
    while (capture && !matches(capture, key))
        capture = capture->next;
    if (capture)
        LL_DELETE(captures, capture);
    pthread_mutex_unlock(&lock);
    if (!capture)
        return false;
    graph_reach_end_capture(capture->began, graph, capture->origin);
    free(capture);
    governor_resume(GATE_INDEFINITELY);
    return true;
}

static bool any_open(void) {
    pthread_mutex_lock(&lock);
    bool any = captures != NULL;
    pthread_mutex_unlock(&lock);
    return any;
}

bool captures_is_recording(CUstream stream) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    return any_open() && DRIVER_CALL(cuStreamIsCapturing, stream, &status) == CUDA_SUCCESS &&
           status != CU_STREAM_CAPTURE_STATUS_NONE;
}

struct relaxation captures_relax_thread(bool is_wanted) {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    bool is_in_force = is_wanted && any_open() &&
                       DRIVER_CALL(cuThreadExchangeStreamCaptureMode, &mode) == CUDA_SUCCESS;
    return (struct relaxation){is_in_force, mode};
}

void captures_restore_thread(struct relaxation relaxation) {
    if (relaxation.is_in_force)
        DRIVER_CALL(cuThreadExchangeStreamCaptureMode, &relaxation.previous_mode);
}

void captures_after_begin(CUstream stream, bool per_thread, CUresult result) {
    if (result != CUDA_SUCCESS) {
        governor_resume(GATE_INDEFINITELY);
        return;
    }
    governor_note_work(&CUDA_BACKEND);
    struct capture *capture = malloc(sizeof *capture);
    if (!capture) {
        LOG_ONCE(LOG_WARN, "fault", "out of host memory: no cache will be trimmed any more");
        return;
    }
    *capture =
        (struct capture){captures_explicit_handle(stream, per_thread), pthread_self(),
                         contexts_current(), contexts_current_owner(), graph_reach_begin_capture()};
    pthread_mutex_lock(&lock);
    LL_APPEND(captures, capture);
    pthread_mutex_unlock(&lock);
}

static bool has_stopped_capturing(CUstream stream) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return DRIVER_CALL(cuStreamIsCapturing, stream, &status) == CUDA_SUCCESS &&
           status == CU_STREAM_CAPTURE_STATUS_NONE;
}

/* A failed end may or may not have closed the capture. */
void captures_after_end(CUstream stream, bool per_thread, CUresult result, const CUgraph *graph) {
    stream = captures_explicit_handle(stream, per_thread);
    if (governor_is_active() && (result == CUDA_SUCCESS || has_stopped_capturing(stream)))
        close_one(began_on, stream, result == CUDA_SUCCESS && graph ? *graph : NULL);
    free_sweep_if_open(); /* the next capture may begin before the worker has a turn */
}

CUresult captures_destroy_stream(PFN_cuStreamDestroy_v4000 real, CUstream stream) {
    /* Asked first: afterwards the handle may already be another thread's, capturing. */
    bool was_capturing = governor_is_active() && any_open() && !has_stopped_capturing(stream);
    streams_before_destruction(stream);
    CUresult result = real(stream);
    if (was_capturing && result == CUDA_SUCCESS)
        close_one(began_on, stream, NULL);
    return result;
}

void captures_forget_context(CUcontext context) {
    while (close_one(belongs_to, context, NULL))
        continue;
}
