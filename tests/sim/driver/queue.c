/* Submitted work. It runs as late as the rules allow: when the host waits for it, when work that
 * depends on it runs, or when the queue is full. */
#include "tests/sim/driver/sim.h"

enum {
    LONGEST_QUEUE = 1024
};

static struct work *queue; /* all streams, in order of submission */
static int queue_length;
static uint64_t last_sequence;
static CUresult sticky_error;

static bool is_within(const struct work *work, struct mark mark) {
    return work->stream.id == mark.stream_id && work->sequence <= mark.sequence;
}

static bool take_turns(const struct CUstream_st *a, const struct CUstream_st *b) {
    return a->id == b->id || (a->context == b->context && a->is_blocking && b->is_blocking &&
                              (a->is_legacy || b->is_legacy));
}

static struct work *first_dependency(const struct work *work) {
    for (struct work *earlier = queue; earlier && earlier != work; earlier = earlier->next)
        if (take_turns(&earlier->stream, &work->stream) || is_within(earlier, work->after))
            return earlier;
    return NULL;
}

static void run_alone(struct work *work) {
    if (work->run && sticky_error == CUDA_SUCCESS && !work->run(work))
        sticky_error = CUDA_ERROR_ILLEGAL_ADDRESS;
    DL_DELETE(queue, work);
    queue_length--;
    free(work->staged);
    free(work);
}

static void run_dependencies_of(const struct work *work) {
    for (struct work *next; (next = first_dependency(work));) {
        for (struct work *deeper; (deeper = first_dependency(next));)
            next = deeper;
        run_alone(next);
    }
}

static CUresult host_has_waited(void) {
    pool_note_synchronisation();
    return sticky_error;
}

CUresult queue_submit(CUstream stream, struct work work) {
    if (stream->capture && stream->capture->is_ruined)
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    if (stream->capture) {
        graph_append(stream->capture->graph, work);
        return CUDA_SUCCESS;
    }
    TRY(capture_allows_use_of(stream));
    struct work *queued = new_object(sizeof *queued);
    *queued = work;
    queued->stream = *stream;
    queued->sequence = ++last_sequence;
    DL_APPEND(queue, queued);
    if (++queue_length > LONGEST_QUEUE)
        run_alone(queue);
    return CUDA_SUCCESS;
}

struct mark queue_mark(CUstream stream) {
    return (struct mark){stream->id, last_sequence};
}

bool queue_is_done(struct mark mark) {
    return !first_dependency(&(struct work){.after = mark});
}

CUresult queue_wait_for_mark(struct mark mark) {
    run_dependencies_of(&(struct work){.after = mark});
    return host_has_waited();
}

CUresult queue_wait_for_stream(CUstream stream) {
    run_dependencies_of(&(struct work){.stream = *stream});
    return host_has_waited();
}

CUresult queue_wait_for_context(CUcontext context) {
    for (CUstream stream = stream_list(); stream; stream = stream->next)
        if (stream->context == context)
            run_dependencies_of(&(struct work){.stream = *stream});
    return host_has_waited();
}

CUresult queue_sticky_error(void) {
    return sticky_error;
}
