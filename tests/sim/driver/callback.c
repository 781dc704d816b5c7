/* Host functions in a stream. They may not call CUDA, so they run under the lock, as work does. */
#include "tests/sim/driver/entry.h"

static bool run_host_function(const struct work *work) {
    ((CUhostFn)work->to)((void *)work->from);
    return true;
}

/* A program may wait for its function without another CUDA call, so a thread waits in its place. */
static void *drive_queue(void *mark) {
    entry_lock();
    queue_wait_for_mark(*(struct mark *)mark);
    entry_unlock();
    free(mark);
    return NULL;
}

CUresult sim_cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data) {
    TRY(stream_resolve(stream, &stream));
    REQUIRE(function);
    if (stream->capture)
        return unsupported("capturing a host function");
    TRY(queue_submit(stream, (struct work){.run = run_host_function,
                                           .to = (CUdeviceptr)function,
                                           .from = (CUdeviceptr)data}));
    struct mark *mark = new_object(sizeof *mark);
    *mark = queue_mark(stream);
    pthread_t thread;
    if (pthread_create(&thread, NULL, drive_queue, mark) != 0)
        die("cannot start a thread for a host function");
    pthread_detach(thread);
    return CUDA_SUCCESS;
}
