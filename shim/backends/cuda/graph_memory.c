/* The memory that the driver keeps on each device for graphs' allocation nodes. It grows when a
 * graph is uploaded or launched, and stays until a trim. */
#include <pthread.h>
#include <stdatomic.h>

#include "base/ranges.h"
#include "base/units.h"
#include "config/settings.h"
#include "policy/budget.h"
#include "shim/backends/cuda/driver/api.h"
#include "shim/backends/cuda/driver/driver.h"
#include "shim/backends/cuda/hooks.h"
#include "shim/backends/cuda/spill/internal.h"
#include "shim/core/accounts.h"
#include "shim/core/governor.h"
#include "shim/core/graph_reach.h"
#include "shim/core/limit.h"
#include "shim/core/relief.h"
#include "shim/core/worker.h"
#include "shim/runtime/log.h"

/* Held across a trim, and across a launch under a limit. Neither is meant to wait for the GPU. A
 * trim has paused the work gate, so a launch passes that first. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool any_used;
static struct interval reachable;

static struct {
    uint64_t reserved_bytes; /* as charged */
    struct launch_key last;  /* since the last trim, and so it still has its memory */
} devices[MAX_DEVICES];

#define FOR_EACH_NEEDED(needs, device)                                                             \
    for (int device = 0; device < MAX_DEVICES; device++)                                           \
        if ((needs)->bytes[device] > 0)

#define FOR_EACH_HOLDING(wanted, device)                                                           \
    for (int device = 0; device < MAX_DEVICES; device++)                                           \
        if (devices[device].reserved_bytes > 0 && ((wanted) == ANY_DEVICE || (wanted) == device))

static uint64_t attribute(int device, CUgraphMem_attribute which, uint64_t fallback) {
    cuuint64_t value = 0;
    struct relaxation relaxation = captures_relax_thread(true);
    CUresult result = DRIVER_CALL(cuDeviceGetGraphMemAttribute, device, which, &value);
    captures_restore_thread(relaxation);
    return result == CUDA_SUCCESS ? value : fallback;
}

static void recount(int device, uint64_t max_growth_bytes) {
    uint64_t before = devices[device].reserved_bytes;
    uint64_t now =
        attribute(device, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, before + max_growth_bytes);
    accounts_restate(device, USE_GRAPHS, &devices[device].reserved_bytes, now);
    if (now < before)
        devices[device].last.graph = 0;
    if (now > before + max_growth_bytes && accounts_shortfall(device, 0) > 0)
        LOG_ONCE(LOG_WARN, "fault",
                 "a graph took %s more than its nodes showed, and device %d is over its limit",
                 units_size(now - before - max_growth_bytes).text, device);
}

/* Launching. */

struct launch_key graph_memory_launch_key(uint64_t graph, CUstream stream) {
    struct launch_key launch_key = {graph};
    bool is_known = !captures_is_recording(stream) &&
                    DRIVER_CALL(cuStreamGetId, stream, &launch_key.stream_id) == CUDA_SUCCESS;
    return is_known ? launch_key : (struct launch_key){0};
}

static uint64_t max_growth(const struct graph_use *use, int device) {
    return round_up(sub_sat(use->needs->bytes[device], use->held_bytes), POOL_STEP);
}

/* False, with no call made, unless the graph has all its memory already. */
static bool relaunch(const struct graph_use *use, CUresult *result) {
    bool is_mapped = true;
    if (!moves_admit_work())
        return false;
    pthread_mutex_lock(&lock);
    FOR_EACH_NEEDED(use->needs, device) {
        is_mapped &= graph_memory_is_same(devices[device].last, use->launch_key);
    }
    if (is_mapped)
        *result = use->call(use);
    pthread_mutex_unlock(&lock);
    submit_gate_leave();
    return is_mapped;
}

/* With the lock. */
static CUresult note_mapping(const struct graph_use *use, CUresult result) {
    any_used = true;
    FOR_EACH_NEEDED(use->needs, device) {
        recount(device, result == CUDA_SUCCESS ? max_growth(use, device) : 0);
        devices[device].last = result == CUDA_SUCCESS ? use->launch_key : (struct launch_key){0};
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
        if (max_growth(use, device) > need.bytes)
            need = (struct need){device, max_growth(use, device)};
    }
    return need;
}

static CUresult map_within_limit(const struct graph_use *use) {
    int admitted = 0;
    while (admitted < MAX_DEVICES &&
           (use->needs->bytes[admitted] == 0 || backend_admit(admitted, max_growth(use, admitted))))
        admitted++;
    CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
    struct need need = need_of(use);
    if (admitted == MAX_DEVICES)
        CALL_WITH_RELIEF_FOR(need.account, need.bytes, result, AS_WORK(map(use)));
    FOR_EACH_NEEDED(use->needs, device) {
        if (device < admitted)
            backend_conclude(result, device, max_growth(use, device));
    }
    worker_start();
    return result;
}

CUresult graph_memory_use(const struct graph_use *use) {
    if (captures_is_recording(use->stream))
        return use->call(use);
    struct device_context place;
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
        total += sub_sat(reserved, attribute(device, CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT, reserved));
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
        bytes = sub_sat(bytes, sub_sat(before, devices[device].reserved_bytes));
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
