#include "shim/cuda/graph_memory.h"

#include <pthread.h>

#include "shim/accounts.h"
#include "shim/cuda/backend.h"
#include "shim/cuda/captures.h"
#include "shim/cuda/devices.h"
#include "shim/cuda/driver.h"
#include "shim/cuda/in_flight.h"
#include "shim/cuda/spill/moves.h"
#include "shim/cuda/work_gate.h"
#include "shim/graph_reach.h"
#include "shim/log.h"
#include "shim/worker.h"

/* Held across a trim, and across a launch under a limit. Neither is meant to wait for the GPU. A
 * trim has paused the work gate, so a launch passes that first. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool any_used;
static struct interval reachable;

static struct {
    uint64_t reserved_bytes; /* as charged */
    struct tenancy last;     /* since the last trim, and so it still has its memory */
} devices[MOST_DEVICES];

#define FOR_EACH_NEEDED(needs, device)                                                             \
    for (int device = 0; device < MOST_DEVICES; device++)                                          \
        if ((needs)->bytes[device] > 0)

#define FOR_EACH_HOLDING(wanted, device)                                                           \
    for (int device = 0; device < MOST_DEVICES; device++)                                          \
        if (devices[device].reserved_bytes > 0 && ((wanted) == ANY_DEVICE || (wanted) == device))

static uint64_t attribute(int device, CUgraphMem_attribute which, uint64_t fallback) {
    cuuint64_t value = 0;
    struct excuse excuse = captures_excuse_thread(true);
    CUresult result = DRIVER_CALL(cuDeviceGetGraphMemAttribute, device, which, &value);
    captures_end_excuse(excuse);
    return result == CUDA_SUCCESS ? value : fallback;
}

static void recount(int device, uint64_t most_growth_bytes) {
    uint64_t before = devices[device].reserved_bytes;
    uint64_t now =
        attribute(device, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, before + most_growth_bytes);
    accounts_restate(device, USE_GRAPHS, &devices[device].reserved_bytes, now);
    if (now < before)
        devices[device].last.graph = 0;
    if (now > before + most_growth_bytes && accounts_shortfall(device, 0) > 0)
        LOG_ONCE(LOG_WARN, "fault",
                 "a graph took %s more than its nodes showed, and device %d is over its limit",
                 units_size(now - before - most_growth_bytes).text, device);
}

/* Launching. */

struct tenancy graph_memory_tenancy(uint64_t graph, CUstream stream) {
    struct tenancy tenancy = {graph};
    bool is_known = !captures_is_recording(stream) &&
                    DRIVER_CALL(cuStreamGetId, stream, &tenancy.stream_id) == CUDA_SUCCESS;
    return is_known ? tenancy : (struct tenancy){0};
}

static uint64_t most_growth(const struct graph_use *use, int device) {
    return units_round_up(units_minus(use->needs->bytes[device], use->held_bytes), POOL_STEP);
}

/* False, with no call made, unless the graph has all its memory already. */
static bool relaunch(const struct graph_use *use, CUresult *result) {
    bool is_mapped = true;
    if (!moves_admit_work())
        return false;
    pthread_mutex_lock(&lock);
    FOR_EACH_NEEDED(use->needs, device) {
        is_mapped &= graph_memory_is_same(devices[device].last, use->tenancy);
    }
    if (is_mapped)
        *result = use->call(use);
    pthread_mutex_unlock(&lock);
    work_gate_leave();
    return is_mapped;
}

/* With the lock. */
static CUresult note_mapping(const struct graph_use *use, CUresult result) {
    any_used = true;
    FOR_EACH_NEEDED(use->needs, device) {
        recount(device, result == CUDA_SUCCESS ? most_growth(use, device) : 0);
        devices[device].last = result == CUDA_SUCCESS ? use->tenancy : (struct tenancy){0};
    }
    return result;
}

/* Inside the work gate. */
static CUresult map(const struct graph_use *use) {
    bool is_limited = limit_is_enforced();
    CUresult result = is_limited ? CUDA_SUCCESS : use->call(use);
    pthread_mutex_lock(&lock);
    result = note_mapping(use, is_limited ? use->call(use) : result);
    pthread_mutex_unlock(&lock);
    return result;
}

/* The driver does not say which of several devices has run out. */
static struct need need_of(const struct graph_use *use) {
    struct need need = {ANY_DEVICE};
    FOR_EACH_NEEDED(use->needs, device) {
        if (most_growth(use, device) > need.bytes)
            need = (struct need){device, most_growth(use, device)};
    }
    return need;
}

static CUresult map_within_limit(const struct graph_use *use) {
    int admitted = 0;
    while (admitted < MOST_DEVICES && (use->needs->bytes[admitted] == 0 ||
                                       backend_admit(admitted, most_growth(use, admitted))))
        admitted++;
    CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
    struct need need = need_of(use);
    if (admitted == MOST_DEVICES)
        CALL_WITH_RELIEF_FOR(need.account, need.bytes, result, AS_WORK(map(use)));
    FOR_EACH_NEEDED(use->needs, device) {
        if (device < admitted)
            backend_conclude(result, device, most_growth(use, device));
    }
    worker_start();
    return result;
}

CUresult graph_memory_use(const struct graph_use *use) {
    if (captures_is_recording(use->stream))
        return use->call(use);
    struct place place;
    CUresult result = devices_of_stream(use->stream, &place);
    if (result != CUDA_SUCCESS)
        return WITHOUT_BOOKS(result, use->call(use));
    in_flight_note(place.context);
    if (!limit_is_enforced() || !relaunch(use, &result) || result == CUDA_ERROR_OUT_OF_MEMORY)
        return map_within_limit(use);
    governor_note_work(&CUDA_BACKEND);
    return result;
}

/* Measuring and trimming. */

void graph_memory_recount(int wanted) {
    if (!any_used)
        return;
    pthread_mutex_lock(&lock);
    FOR_EACH_HOLDING(wanted, device) {
        recount(device, 0);
    }
    pthread_mutex_unlock(&lock);
}

uint64_t graph_memory_cached_bytes(int wanted) {
    if (!any_used)
        return 0;
    uint64_t total = 0;
    pthread_mutex_lock(&lock);
    FOR_EACH_HOLDING(wanted, device) {
        uint64_t reserved = devices[device].reserved_bytes;
        total +=
            units_minus(reserved, attribute(device, CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT, reserved));
    }
    pthread_mutex_unlock(&lock);
    return total;
}

static CUresult trim(PFN_cuDeviceGraphMemTrim_v11040 real, int device) {
    CUresult result = real(device);
    if (devices_in_range(device) && devices[device].reserved_bytes > 0) {
        devices[device].last.graph = 0;
        recount(device, 0);
    }
    return result;
}

void graph_memory_trim(int wanted, uint64_t bytes) {
    pthread_mutex_lock(&lock);
    FOR_EACH_HOLDING(wanted, device) {
        uint64_t before = devices[device].reserved_bytes;
        if (bytes > 0 && !graph_reach_covers(reachable))
            trim(driver()->cuDeviceGraphMemTrim, device);
        bytes = units_minus(bytes, units_minus(before, devices[device].reserved_bytes));
    }
    pthread_mutex_unlock(&lock);
}

void graph_memory_note_reachable(struct interval life) {
    pthread_mutex_lock(&lock);
    reachable = graph_reach_covers(reachable) ? interval_hull(reachable, life) : life;
    pthread_mutex_unlock(&lock);
}

bool graph_memory_disregard_graphs(int wanted, uint64_t bytes) {
    uint64_t kept_bytes = 0;
    pthread_mutex_lock(&lock);
    FOR_EACH_HOLDING(wanted, device) {
        kept_bytes += graph_reach_covers(reachable) ? devices[device].reserved_bytes : 0;
    }
    if (kept_bytes >= bytes)
        reachable = (struct interval){0};
    pthread_mutex_unlock(&lock);
    return kept_bytes >= bytes;
}

CUresult graph_memory_trim_for_program(PFN_cuDeviceGraphMemTrim_v11040 real, CUdevice device) {
    pthread_mutex_lock(&lock);
    CUresult result = trim(real, device);
    pthread_mutex_unlock(&lock);
    return result;
}
