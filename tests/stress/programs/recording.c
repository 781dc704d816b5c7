#include "tests/stress/programs/recording.h"

#include <pthread.h>
#include <stdatomic.h>

/* Written by a capture that restricts other threads. The rest may overlap it, and each other. */
static pthread_rwlock_t restriction = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static _Atomic uint64_t captures, replays;
static atomic_uint threads_recording;

bool recording_admit_legacy_stream(void) {
    return pthread_rwlock_tryrdlock(&restriction) == 0;
}

void recording_end_legacy_stream(void) {
    pthread_rwlock_unlock(&restriction);
}

bool recording_admit_unsafe_call(const struct actor *actor) {
    return actor->habits & HABIT_RELAXED || recording_admit_legacy_stream();
}

void recording_end_unsafe_call(const struct actor *actor) {
    if (!(actor->habits & HABIT_RELAXED))
        recording_end_legacy_stream();
}

void recording_drop_graph(struct actor *actor) {
    if (actor->graph)
        MUST(cuGraphExecDestroy(actor->graph));
    actor->graph = NULL;
}

/* As PyTorch does, it allocates inside a capture if the thread is relaxed. */
static CUgraph record(struct actor *actor, CUstreamCaptureMode mode, unsigned microseconds) {
    CUstream stream = actor->lane.stream;
    CUgraph graph;
    MUST(cuStreamBeginCapture(stream, mode));
    CUdeviceptr scratch = actor->habits & HABIT_RELAXED ? actor_allocate(actor, 4 * MIB) : 0;
    for (size_t i = 0; i < GRAPH_JOBS; i++) {
        job_submit(&actor->graph_jobs[i], &actor->stage->kernels, stream);
        actor_check_pointer(actor);
        usleep(microseconds / GRAPH_JOBS);
    }
    MUST(cuStreamEndCapture(stream, &graph));
    if (scratch)
        MUST(cuMemFreeAsync(scratch, stream));
    return graph;
}

void recording_capture(struct actor *actor, CUstreamCaptureMode mode, unsigned microseconds) {
    recording_drop_graph(actor);
    for (size_t i = 0; i < GRAPH_JOBS; i++)
        actor->graph_jobs[i] = actor_invent_job(actor, LASTING_SLOTS);
    bool restricts_others =
        mode == CU_STREAM_CAPTURE_MODE_GLOBAL || actor->habits & HABIT_PER_THREAD_STREAM;
    if (restricts_others)
        pthread_rwlock_wrlock(&restriction);
    threads_recording++;
    CUgraph graph = record(actor, mode, microseconds);
    threads_recording--;
    if (restricts_others)
        pthread_rwlock_unlock(&restriction);
    MUST(cuGraphInstantiateWithFlags(&actor->graph, graph, 0));
    MUST(cuGraphDestroy(graph));
    captures++;
}

/* Before a capture vramgov empties its cache, and that waits for all queued work. */
void recording_capture_in_any_mode(struct actor *actor) {
    if (!(actor->habits & HABIT_NEVER_WAITS_FOR_OTHERS))
        recording_capture(actor, actor_random(actor, CU_STREAM_CAPTURE_MODE_RELAXED + 1), 0);
}

void recording_replay(struct actor *actor) {
    if (!actor->graph)
        return;
    for (unsigned slot = 0; slot < LASTING_SLOTS; slot++)
        actor_block(actor, slot);
    MUST(cuGraphLaunch(actor->graph, actor->lane.stream));
    for (size_t i = 0; i < GRAPH_JOBS; i++)
        job_apply(&actor->graph_jobs[i]);
    replays++;
}

bool recording_is_under_way(void) {
    return threads_recording > 0;
}

uint64_t recording_capture_count(void) {
    return captures;
}

uint64_t recording_replay_count(void) {
    return replays;
}
