/* Fences tell when a context's queued work is done, without ever blocking in the driver. No capture
 * may be open, since the queries would invalidate it.
 *
 * From CUDA 12.5 a fence is one event behind the whole context. Older drivers cannot record such an
 * event, so for them this file tracks the program's streams and queries each. */
#include <stdatomic.h>
#include <stdlib.h>
#include <utlist.h>

#include "base/compiler.h"
#include "base/units.h"
#include "config/settings.h"
#include "os/lock.h"
#include "os/os.h"
#include "shim/backends/cuda/driver/api.h"
#include "shim/backends/cuda/driver/driver.h"
#include "shim/runtime/log.h"

#define MIN_SLEEP_NS (20 * MICROSECOND)
#define MAX_SLEEP_NS MILLISECOND

enum {
    QUICK_POLLS = 16
};

/* Only non-blocking streams are listed. A query of the legacy stream covers all the others. */
struct stream {
    CUcontext context;
    CUstream handle;   /* NULL once destroyed */
    CUevent last_work; /* of a stream that was destroyed with work queued */
    struct stream *prev, *next;
};

/* Guarded by LOCK_STREAMS, which is held across queries so that no stream is destroyed
 * meanwhile. */
static struct stream *streams;
static atomic_bool has_lost_track;

/* Streams, before CUDA 12.5. */

static bool streams_are_tracked(void) {
    return !driver()->cuCtxRecordEvent;
}

void streams_lose_track(const char *why) {
    if (streams_are_tracked() && !atomic_exchange(&has_lost_track, true))
        LOG(LOG_WARN, "trim",
            "caches are left alone, because %s, and a driver before CUDA 12.5 cannot then say "
            "whether the GPU is busy",
            why);
}

void streams_note_creation(CUstream stream, unsigned flags) {
    if (!streams_are_tracked() || !(flags & CU_STREAM_NON_BLOCKING))
        return;
    struct stream *record = malloc(sizeof *record);
    if (!record) {
        streams_lose_track("host memory ran out");
        return;
    }
    *record = (struct stream){contexts_current(), stream};
    lock_take(LOCK_STREAMS);
    DL_APPEND(streams, record);
    lock_release(LOCK_STREAMS);
}

static void drop(struct stream *record) {
    DL_DELETE(streams, record);
    free(record);
}

static CUresult mark_last_work(struct stream *record) {
    RETURN_IF_FAILED(contexts_push(record->context));
    CUresult result = DRIVER_CALL(cuEventCreate, &record->last_work, CU_EVENT_DISABLE_TIMING);
    if (result == CUDA_SUCCESS)
        result = DRIVER_CALL(cuEventRecord, record->last_work, record->handle);
    contexts_pop();
    return result;
}

static CUresult query_stream(struct stream *record) {
    if (record->handle)
        return DRIVER_CALL(cuStreamQuery, record->handle);
    CUresult result = DRIVER_CALL(cuEventQuery, record->last_work);
    if (result == CUDA_ERROR_NOT_READY)
        return result;
    DRIVER_CALL(cuEventDestroy_v2, record->last_work);
    drop(record);
    return CUDA_SUCCESS;
}

/* A stream's work outlives the stream, so an event takes its place. Finished events of earlier
 * streams are dropped here too, or they would pile up in a program that is never trimmed. */
void streams_before_destruction(CUstream stream) {
    if (!streams_are_tracked())
        return;
    struct relaxation relaxation = captures_relax_thread(true);
    struct stream *record, *next;
    lock_take(LOCK_STREAMS);
    DL_FOREACH_SAFE(streams, record, next) {
        if (!record->handle)
            query_stream(record);
        else if (record->handle == stream && mark_last_work(record) == CUDA_SUCCESS)
            record->handle = NULL;
        else if (record->handle == stream)
            drop(record);
    }
    lock_release(LOCK_STREAMS);
    captures_restore_thread(relaxation);
}

void streams_forget_context(CUcontext context) {
    struct stream *record, *next;
    lock_take(LOCK_STREAMS);
    DL_FOREACH_SAFE(streams, record, next) {
        if (record->context == context)
            drop(record);
    }
    lock_release(LOCK_STREAMS);
}

/* CUDA_ERROR_NOT_READY while any of the context's streams has work. */
static CUresult streams_query(CUcontext context) {
    if (has_lost_track)
        return CUDA_ERROR_NOT_SUPPORTED;
    RETURN_IF_FAILED(contexts_push(context));
    CUresult result = DRIVER_CALL(cuStreamQuery, CU_STREAM_LEGACY);
    contexts_pop();
    struct stream *record, *next;
    lock_take(LOCK_STREAMS);
    DL_FOREACH_SAFE(streams, record, next) {
        if (result == CUDA_SUCCESS && record->context == context)
            result = query_stream(record);
    }
    lock_release(LOCK_STREAMS);
    return result;
}

/* Fences. */

CUresult fence_record(CUcontext context, struct fence *fence) {
    *fence = (struct fence){context};
    RETURN_IF_FAILED(DRIVER_CALL(cuEventCreate, &fence->event, CU_EVENT_DISABLE_TIMING));
    if (streams_are_tracked())
        return CUDA_SUCCESS;
    CUresult result = DRIVER_CALL(cuCtxRecordEvent, context, fence->event);
    if (result != CUDA_SUCCESS)
        fence_destroy(fence);
    return result;
}

CUresult fence_query(const struct fence *fence) {
    return streams_are_tracked() ? streams_query(fence->context)
                                 : DRIVER_CALL(cuEventQuery, fence->event);
}

void fence_destroy(struct fence *fence) {
    if (fence->event)
        DRIVER_CALL(cuEventDestroy_v2, fence->event);
    fence->event = NULL;
}

/* The sleeps grow with the wait, so that they add a few percent to it at most. */
CUresult fence_poll(CUresult (*query)(const void *), const void *subject, uint64_t deadline_ns,
                    bool (*must_stop)(void)) {
    uint64_t sleep_ns = MIN_SLEEP_NS;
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
        os_sleep(sleep_ns);
        sleep_ns = min_u64(sleep_ns + sleep_ns / 16, MAX_SLEEP_NS);
    }
}

static CUresult query_fence(const void *fence) {
    return fence_query(fence);
}

CUresult fence_await(const struct fence *fence, uint64_t deadline_ns, bool (*must_stop)(void)) {
    return fence_poll(query_fence, fence, deadline_ns, must_stop);
}
