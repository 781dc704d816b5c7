/* Tracks stream captures, and keeps the gate closed while any is open. A wait or a free on any
 * thread would invalidate a capture, and an invalid capture stays open until the program ends
 * it. */
#include <pthread.h>
#include <stdlib.h>
#include <utlist.h>

#include "config/settings.h"
#include "os/lock.h"
#include "shim/backends/cuda/driver/api.h"
#include "shim/backends/cuda/driver/driver.h"
#include "shim/core/governor.h"
#include "shim/core/graph_reach.h"
#include "shim/core/registry.h"
#include "shim/runtime/gate.h"
#include "shim/runtime/log.h"
#include "shim/runtime/process.h"

/* Each open capture holds the gate closed once. */
struct capture {
    CUstream origin;
    pthread_t thread;         /* tells one thread's default stream from another's */
    CUcontext context, owner; /* these differ in a green context */
    uint64_t began;
    struct capture *next;
};

static struct capture *captures; /* guarded by LOCK_BACKEND_RECORDS */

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
    lock_take(LOCK_BACKEND_RECORDS);
    struct capture *capture = captures;
    while (capture && !matches(capture, key))
        capture = capture->next;
    if (capture)
        LL_DELETE(captures, capture);
    lock_release(LOCK_BACKEND_RECORDS);
    if (!capture)
        return false;
    graph_reach_end_capture(capture->began, graph, capture->origin);
    free(capture);
    governor_resume(GATE_INDEFINITELY);
    return true;
}

static bool any_open(void) {
    lock_take(LOCK_BACKEND_RECORDS);
    bool any = captures != NULL;
    lock_release(LOCK_BACKEND_RECORDS);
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

void captures_note_begin(CUstream stream) {
    governor_note_work(BACKEND_CUDA);
    struct capture *capture = malloc(sizeof *capture);
    if (!capture) {
        LOG_ONCE(LOG_WARN, "fault", "out of host memory: no cache will be trimmed any more");
        return;
    }
    *capture = (struct capture){stream, pthread_self(), contexts_current(),
                                contexts_current_owner(), graph_reach_begin_capture()};
    lock_take(LOCK_BACKEND_RECORDS);
    LL_APPEND(captures, capture);
    lock_release(LOCK_BACKEND_RECORDS);
}

static bool has_stopped_capturing(CUstream stream) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return DRIVER_CALL(cuStreamIsCapturing, stream, &status) == CUDA_SUCCESS &&
           status == CU_STREAM_CAPTURE_STATUS_NONE;
}

void captures_note_end(CUstream stream, CUgraph graph) {
    if (process_is_governed())
        close_one(began_on, stream, graph);
}

void captures_note_failed_end(CUstream stream) {
    if (has_stopped_capturing(stream))
        captures_note_end(stream, NULL);
}

bool captures_may_be_open_on(CUstream stream) {
    return process_is_governed() && any_open() && !has_stopped_capturing(stream);
}

void captures_forget_context(CUcontext context) {
    while (close_one(belongs_to, context, NULL))
        continue;
}
