/* Threads that allocate, check and free without pause, while the main thread forks or captures. */
#include <cuda.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/sim/cudasim.h"
#include "tests/support/programs/check.h"

enum {
    THREADS = 4,
    HELD_PER_THREAD = 2,
    ROUNDS = 40000,
    FORKS = 1000,
    CAPTURES = 500,
};

static atomic_bool stop;
static atomic_uint rounds;

static unsigned first_word_of(CUdeviceptr block, CUstream stream) {
    unsigned word;
    SUCCEEDS(cuMemcpyDtoHAsync(&word, block, sizeof word, stream));
    SUCCEEDS(cuStreamSynchronize(stream));
    return word;
}

/* A write is left queued at each free. Were the block reused too early, it would land in the next
 * holder's data. */
static void *churn(void *seed_pointer) {
    USE_PRIMARY_CONTEXT();
    CUstream stream;
    SUCCEEDS(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    while (!stop) {
        CUdeviceptr blocks[HELD_PER_THREAD];
        unsigned mark = ++rounds;
        for (int i = 0; i < HELD_PER_THREAD; i++) {
            SUCCEEDS(cuMemAlloc(&blocks[i], 4 + (size_t)rand_r(seed_pointer) % (5 * MIB)));
            SUCCEEDS(cuMemsetD32Async(blocks[i], mark, 1, stream));
        }
        for (int i = 0; i < HELD_PER_THREAD; i++) {
            CHECK(first_word_of(blocks[i], stream) == mark);
            SUCCEEDS(cuMemsetD32Async(blocks[i], 0, 1, stream));
            SUCCEEDS(cuMemFree(blocks[i]));
        }
    }
    return NULL;
}

static void be_child(CUdeviceptr parents_block) {
    CUdeviceptr block;
    alarm(30);
    CHECK(cuMemAlloc(&block, MIB) == CUDA_ERROR_NOT_INITIALIZED);
    CHECK(cuMemFree(parents_block) == CUDA_ERROR_NOT_INITIALIZED);
    exit(0); /* with the exit handlers */
}

static void fork_many(void) {
    CUdeviceptr block;
    SUCCEEDS(cuMemAlloc(&block, MIB));
    for (int i = 0; i < FORKS; i++) {
        int status;
        pid_t child = fork();
        if (child == 0)
            be_child(block);
        CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
    }
    printf("%d children exited\n", FORKS);
}

static void capture_many(void) {
    CUstream stream;
    SUCCEEDS(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    for (int i = 0; i < CAPTURES; i++) {
        CUgraph graph;
        SUCCEEDS(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
        usleep(200);
        SUCCEEDS(cuStreamEndCapture(stream, &graph));
        SUCCEEDS(cuGraphDestroy(graph));
        usleep(200);
    }
    printf("%d captures intact\n", CAPTURES);
}

static void wait_for_rounds(void) {
    while (rounds < ROUNDS)
        usleep(1000);
}

static void report_after_idle_trim(void) {
    for (int waited_ms = 0; cudasim_stat(0, "used") > 0 && waited_ms < 20000; waited_ms++)
        usleep(1000);
    printf("%" PRIu64 " bytes left\n", cudasim_stat(0, "used"));
}

int main(int count, char **arguments) {
    CHECK(count == 2);
    bool only_threads = strcmp(arguments[1], "threads") == 0;
    USE_PRIMARY_CONTEXT();
    pthread_t threads[THREADS];
    unsigned seeds[THREADS];
    for (unsigned i = 0; i < THREADS; i++) {
        seeds[i] = i;
        CHECK(pthread_create(&threads[i], NULL, churn, &seeds[i]) == 0);
    }
    if (only_threads)
        wait_for_rounds();
    else if (strcmp(arguments[1], "forks") == 0)
        fork_many();
    else
        capture_many();
    stop = true;
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    if (only_threads)
        report_after_idle_trim();
    return 0;
}
