/* every_failure driver|host PEAK_MIB: runs one scenario again and again, each time in a new process
 * with the next driver call, or the library's next host allocation, failing. */
#include <stdint.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/integration/limit/programs/probe.h"
#include "tests/integration/limit/programs/routes.h"
#include "tests/sim/cudasim.h"

enum {
    MOST_ITEMS = 32,
    NO_FAILURE = -1,
};

static struct totals {
    int64_t driver_calls, host_allocations, host_blocks_held;
} * totals; /* shared with the children */

/* A failure may have left another context current. */
static const struct station *at(const struct station *station) {
    MUST(cuCtxSetCurrent(station->context));
    return station;
}

/* Each route meets an empty card, then a full one, then one that is full of cache. */
static void fill_and_empty(const struct station stations[DEVICES], const struct route *route) {
    struct item items[MOST_ITEMS];
    int count = 0;
    for (; count < 4; count++) {
        items[count] = (struct item){route, 30 * MIB};
        if (!route->take(at(&stations[0]), &items[count]))
            break;
    }
    while (count-- > 0)
        route->give_back(at(&stations[count % DEVICES]), &items[count]);
}

static void scenario(const struct station stations[DEVICES]) {
    for (size_t i = 0; i < ROUTE_COUNT; i++)
        fill_and_empty(stations, &ROUTES[i]);
    struct station brief = {0};
    MUST(cuCtxCreate(&brief.context, NULL, 0, 0));
    ROUTES[0].take(&brief, &(struct item){.size = MIB});
    MUST(cuCtxDestroy(brief.context));
    ROUTES[0].take(at(&stations[1]), &(struct item){.size = MIB});
    station_close(&stations[1]);
}

static void run(bool in_driver, int64_t failing, uint64_t most_bytes) {
    if (failing != NO_FAILURE && in_driver)
        cudasim_fail_any((uint64_t)failing, INJECTED);
    else if (failing != NO_FAILURE)
        probe_fail_host_allocation(failing);
    struct station stations[DEVICES] = {station_open(0), station_open(1)};
    scenario(stations);
    *totals = (struct totals){(int64_t)cudasim_total_calls(), probe_host_allocations()};
    cudasim_fail_any(0, CUDA_SUCCESS);
    probe_fail_host_allocation(NO_FAILURE);

    stations[1] = station_open(1);
    empty_caches(stations);
    settle(stations);
    station_close(&stations[0]);
    station_close(&stations[1]);
    check_books();
    for (int device = 0; device < DEVICES; device++)
        CHECK(probe_held_bytes(device) + probe_unsettled_bytes(device) == 0);
    CHECK(cudasim_stat(0, "peak") <= most_bytes);
    totals->host_blocks_held = probe_host_blocks_held();
}

static bool passes(bool in_driver, int64_t failing, uint64_t most_bytes) {
    int status = -1;
    pid_t child = fork();
    if (child == 0) {
        run(in_driver, failing, most_bytes);
        exit(0);
    }
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

int main(int count, char **arguments) {
    CHECK(count == 3 && probe_held_bytes);
    bool in_driver = strcmp(arguments[1], "driver") == 0;
    uint64_t most_bytes = strtoul(arguments[2], NULL, 10) * MIB;
    totals = mmap(NULL, sizeof *totals, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(totals != MAP_FAILED && passes(in_driver, NO_FAILURE, most_bytes));
    const struct totals usual = *totals;
    int64_t calls = in_driver ? usual.driver_calls : usual.host_allocations, failed = 0;
    for (int64_t failing = 0; failing < calls; failing++) {
        if (passes(in_driver, failing, most_bytes) &&
            totals->host_blocks_held <= usual.host_blocks_held)
            continue;
        fprintf(stderr, "that was with call %ld failing\n", (long)failing);
        failed++;
    }
    printf("%ld\n", (long)calls);
    return failed > 0;
}
