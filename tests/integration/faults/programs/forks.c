/* Forks while threads allocate. Each child loads a library, as a Python worker does on importing an
 * extension, and so needs the loader's locks. It must also leave its parent's blocks alone. */
#include <cuda.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/sim/cudasim.h"
#include "tests/support/programs/check.h"

enum {
    THREADS = 3,
    FORKS = 300,
};

static void *churn(void *unused) {
    USE_PRIMARY_CONTEXT();
    for (CUdeviceptr block; cuMemAlloc(&block, MIB) == CUDA_SUCCESS;)
        SUCCEEDS(cuMemFree(block));
    return unused;
}

/* The usual way to keep an allocator whole across fork. If a hook waited for the fork, and the fork
 * for this mutex, the test would run out of time. */
static pthread_mutex_t allocator = PTHREAD_MUTEX_INITIALIZER;

static void lock_allocator(void) {
    pthread_mutex_lock(&allocator);
}

static void unlock_allocator(void) {
    pthread_mutex_unlock(&allocator);
}

static void *churn_under_lock(void *unused) {
    USE_PRIMARY_CONTEXT();
    for (; usleep(1) == 0; unlock_allocator()) {
        lock_allocator();
        usleep(1000);
        for (int i = 0; i < 64; i++) {
            CUdeviceptr block;
            if (cuMemAlloc(&block, MIB) == CUDA_SUCCESS)
                cuMemFree(block);
        }
    }
    return unused;
}

static uint64_t frees_and_waits(void) {
    return cudasim_calls("cuMemFree_v2") + cudasim_calls("cuCtxSynchronize");
}

static void be_child(const char *library) {
    alarm(30);
    uint64_t inherited = frees_and_waits();
    CHECK(dlopen(library, RTLD_NOW));
    CUdeviceptr block;
    CHECK(cuMemAlloc(&block, MIB) == CUDA_ERROR_NOT_INITIALIZED);
    CHECK(frees_and_waits() == inherited);
    _exit(0);
}

int main(int count, char **arguments) {
    CHECK(count == 2);
    CHECK(pthread_atfork(lock_allocator, unlock_allocator, unlock_allocator) == 0);
    USE_PRIMARY_CONTEXT();
    for (int i = 0; i < THREADS; i++) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, i == 0 ? churn_under_lock : churn, NULL) == 0);
    }
    for (int i = 0; i < FORKS; i++) {
        int status;
        pid_t child = fork();
        if (child == 0)
            be_child(arguments[1]);
        CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
    }
    printf("%d children exited\n", FORKS);
    return 0;
}
