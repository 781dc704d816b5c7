/* random_operations COUNT SEED: threads take and give back memory by every route, well and badly.
 * At each checkpoint vramgov's books must equal the simulator's, and at the end both are empty. */
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>

#include "tests/integration/limit/programs/probe.h"
#include "tests/integration/limit/programs/routes.h"
#include "tests/sim/cudasim.h"

enum {
    THREADS = 8,
    SLOTS = 160,
    CHECKPOINTS = 100,
};

struct worker {
    unsigned seed;
    struct station stations[DEVICES];
};

/* Shared, so that one thread frees what another took, with either device current. */
static struct slot {
    atomic_flag is_in_hand;
    struct item item; /* no route if empty */
} slots[SLOTS];

/* Written for a double free, which would otherwise hit the block that another thread has just been
 * given at that address. */
static pthread_rwlock_t alone = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static pthread_barrier_t checkpoint;
static long operations_per_stretch;
static atomic_long taken, refused, bad_frees;

static size_t below(struct worker *worker, size_t bound) {
    return (size_t)rand_r(&worker->seed) % bound;
}

static struct item random_item(struct worker *worker) {
    static const size_t SIZES[] = {100, 4096, MIB, MIB + 1, 3 * MIB, 4 * MIB, 9 * MIB, 40 * MIB};
    size_t size = SIZES[below(worker, sizeof SIZES / sizeof *SIZES)];
    return (struct item){&ROUTES[below(worker, ROUTE_COUNT)], size - below(worker, 2) * size / 16};
}

static void use_slot(struct worker *worker, const struct station *station) {
    struct slot *slot = &slots[below(worker, SLOTS)];
    while (atomic_flag_test_and_set(&slot->is_in_hand))
        slot = &slots[below(worker, SLOTS)];
    struct item item = random_item(worker);
    if (slot->item.route) {
        slot->item.route->give_back(station, &slot->item);
        slot->item.route = NULL;
    } else if (item.route->take(station, &item)) {
        slot->item = item;
        taken++;
    } else {
        refused++;
    }
    atomic_flag_clear(&slot->is_in_hand);
}

static void must_fail(CUresult result) {
    CHECK(result == CUDA_ERROR_INVALID_VALUE);
    bad_frees++;
}

static void free_foreign(struct worker *worker, const struct station *station) {
    struct item block = {&ROUTES[0], MIB};
    must_fail(TRY_HARD(cuMemFree((CUdeviceptr)worker)));
    must_fail(TRY_HARD(cuMemRelease(3)));
    if (block.route->take(station, &block)) {
        must_fail(TRY_HARD(cuMemFreeAsync(block.address + 512, station->stream)));
        block.route->give_back(station, &block);
    }
}

static void free_twice(struct worker *worker, const struct station *station) {
    struct item item = random_item(worker);
    if (!item.route->take(station, &item))
        return;
    item.route->give_back(station, &item);
    if (item.address)
        must_fail(TRY_HARD(cuMemFree(item.address)));
    if (item.handle)
        must_fail(TRY_HARD(cuMemRelease(item.handle)));
}

/* The next such call on any thread fails, vramgov's own included. */
static void inject_failure(struct worker *worker) {
    static const char *const CALLS[] = {
        "cuMemFree_v2",   "cuMemFreeAsync", "cuMemRelease",    "cuMemUnmap",       "cuMemAlloc_v2",
        "cuArrayDestroy", "cuGraphLaunch",  "cuMemPoolTrimTo", "cuMemPoolDestroy", "cuMemCreate"};
    cudasim_fail(CALLS[below(worker, sizeof CALLS / sizeof *CALLS)], 0, 1, INJECTED);
}

static void abandon_context(struct worker *worker, const struct station *station) {
    struct station brief = {station->device};
    MUST(cuCtxCreate(&brief.context, NULL, 0, station->device));
    for (int i = 0; i < 4; i++) {
        struct item item = random_item(worker);
        if (item.route->dies_with_context && item.route->take(&brief, &item) && i % 2)
            item.route->give_back(&brief, &item);
    }
    MUST(cuCtxDestroy(brief.context));
}

static void operate(struct worker *worker) {
    const struct station *station = &worker->stations[below(worker, DEVICES)];
    size_t choice = below(worker, 1000);
    (choice < 3 ? pthread_rwlock_wrlock : pthread_rwlock_rdlock)(&alone);
    MUST(cuCtxSetCurrent(station->context));
    if (choice < 3)
        free_twice(worker, station);
    else if (choice < 5)
        abandon_context(worker, station);
    else if (choice < 15)
        free_foreign(worker, station);
    else if (choice < 25)
        inject_failure(worker);
    else if (choice < 50)
        MUST(cuStreamSynchronize(station->stream));
    else
        use_slot(worker, station);
    pthread_rwlock_unlock(&alone);
}

static void *work(void *argument) {
    struct worker *worker = argument;
    for (int stretch = 0; stretch < CHECKPOINTS; stretch++) {
        for (long i = 0; i < operations_per_stretch; i++)
            operate(worker);
        int arrival = pthread_barrier_wait(&checkpoint);
        if (arrival == PTHREAD_BARRIER_SERIAL_THREAD) {
            settle(worker->stations);
            check_books();
        }
        pthread_barrier_wait(&checkpoint);
    }
    return NULL;
}

/* One device ends by a reset and the other by its last release, both with blocks still live. */
static void wind_up(struct worker workers[THREADS]) {
    const struct station *stations = workers[0].stations;
    MUST(cuCtxSetCurrent(stations[0].context));
    for (struct slot *slot = slots; slot < slots + SLOTS; slot++)
        if (slot->item.route && !slot->item.route->dies_with_context)
            slot->item.route->give_back(stations, &slot->item);
    cudasim_fail("cuMemPoolTrimTo", 0, 0, 0);
    cudasim_fail("cuMemFree_v2", 0, 0, 0);
    empty_caches(stations);
    MUST(cuDevicePrimaryCtxReset(0));
    for (int i = 0; i < THREADS; i++)
        station_close(&workers[i].stations[1]);
    check_books();
    for (int device = 0; device < DEVICES; device++)
        CHECK(probe_held_bytes(device) + probe_unsettled_bytes(device) == 0);
}

int main(int count, char **arguments) {
    CHECK(count == 3 && probe_held_bytes);
    operations_per_stretch = strtol(arguments[1], NULL, 10) / THREADS / CHECKPOINTS;
    static struct worker workers[THREADS];
    pthread_t threads[THREADS];
    pthread_barrier_init(&checkpoint, NULL, THREADS);
    for (unsigned i = 0; i < THREADS; i++) {
        unsigned seed = (unsigned)strtol(arguments[2], NULL, 10) * THREADS + i;
        workers[i] = (struct worker){seed, {station_open(0), station_open(1)}};
        CHECK(pthread_create(&threads[i], NULL, work, &workers[i]) == 0);
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    wind_up(workers);
    printf("{\"operations\": %ld, \"taken\": %ld, \"refused\": %ld, \"bad_frees\": %ld, "
           "\"peaks\": [%" PRIu64 ", %" PRIu64 "]}\n",
           operations_per_stretch * THREADS * CHECKPOINTS, taken, refused, bad_frees,
           cudasim_stat(0, "peak"), cudasim_stat(1, "peak"));
    return 0;
}
