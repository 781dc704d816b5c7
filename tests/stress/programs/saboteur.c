#include "tests/stress/programs/saboteur.h"

#include <pthread.h>
#include <stdatomic.h>

#include "tests/stress/programs/gpu.h"

enum {
    /* Failures of one function are this far apart, so that insisting on a call succeeds. */
    FEWEST_SKIPPED = 8,
    MOST_SKIPPED = 200,
    REST_MICROSECONDS = 2000,
};

static struct target {
    const char *symbol;
    uint64_t spent_after_calls;
} targets[] = {
    {"cuMemAddressReserve"},
    {"cuMemCreate"},
    {"cuMemMap"},
    {"cuMemSetAccess"},
    {"cuMemUnmap"},
    {"cuMemRelease"},
    {"cuMemAddressFree"},
    {"cuMemcpyAsync"},
    {"cuStreamCreate"},
    {"cuStreamSynchronize"},
    {"cuEventCreate"},
    {"cuCtxRecordEvent"},
    {"cuEventQuery"},
    {"cuDeviceGetCount"},
    {"cuCtxPushCurrent_v2"},
    {"cuMemGetInfo_v2"},
    {"cuDevicePrimaryCtxGetState"},
};

static pthread_t thread;
static atomic_bool is_stopping;
static uint64_t random_state, failures;

static void arm_if_spent(struct target *target) {
    if (cudasim_calls(target->symbol) < target->spent_after_calls)
        return;
    failures += target->spent_after_calls > 0;
    uint32_t skip = FEWEST_SKIPPED + random_below(&random_state, MOST_SKIPPED - FEWEST_SKIPPED);
    cudasim_fail(target->symbol, (int)skip, 1,
                 random_below(&random_state, 2) ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_UNKNOWN);
    target->spent_after_calls = cudasim_calls(target->symbol) + skip + 1;
}

static void *sabotage(void *unused) {
    for (; !is_stopping; usleep(REST_MICROSECONDS))
        for (size_t i = 0; i < COUNT_OF(targets); i++)
            arm_if_spent(&targets[i]);
    return unused;
}

void saboteur_start(uint64_t seed) {
    random_state = seed;
    CHECK(pthread_create(&thread, NULL, sabotage, NULL) == 0);
}

uint64_t saboteur_stop(void) {
    is_stopping = true;
    pthread_join(thread, NULL);
    for (size_t i = 0; i < COUNT_OF(targets); i++)
        cudasim_fail(targets[i].symbol, 0, 0, CUDA_SUCCESS);
    return failures;
}
