#include "shim/cuda/in_flight.h"

#include <pthread.h>

#include "policy/units.h"
#include "shim/accounts.h"
#include "shim/cuda/contexts.h"
#include "shim/cuda/pools.h"
#include "shim/log.h"

/* A context stays here for life: nothing tells when its last free has been queued. It cannot die
 * during a wait, which is inside the gate. */
static struct context_set contexts;

void in_flight_note(CUcontext context) {
    if (!context_set_add(&contexts, context))
        LOG_ONCE(LOG_WARN, "fault", "too many contexts: a trim does not wait for all of them");
}

void in_flight_forget(CUcontext context) {
    context_set_remove(&contexts, context);
}

static uint64_t leaving_from(int device) {
    return accounts_is_open(device) ? accounts_read(device).budget.held.bytes[USE_LEAVING] : 0;
}

uint64_t in_flight_leaving_bytes(int device) {
    if (device != ANY_DEVICE)
        return leaving_from(device);
    uint64_t bytes = 0;
    for (device = 0; device < MOST_DEVICES; device++)
        bytes += leaving_from(device);
    return bytes;
}

static bool synchronize_all(void) {
    bool all_done = true;
    for (size_t i = 0; i < COUNT_OF(contexts.slots); i++) {
        CUcontext context = contexts.slots[i];
        CUresult result = context ? contexts_synchronize(context) : CUDA_SUCCESS;
        all_done &= result == CUDA_SUCCESS || contexts_says_dead(result);
    }
    return all_done;
}

/* Only what was freed before the wait began is known to be gone after it. */
void in_flight_await(void) {
    static pthread_mutex_t one_at_a_time = PTHREAD_MUTEX_INITIALIZER;
    uint64_t leaving_bytes[MOST_DEVICES];
    pthread_mutex_lock(&one_at_a_time);
    for (int device = 0; device < MOST_DEVICES; device++)
        leaving_bytes[device] = leaving_from(device);
    pools_before_wait();
    if (synchronize_all()) {
        pools_after_wait();
        for (int device = 0; device < MOST_DEVICES; device++)
            if (leaving_bytes[device] > 0)
                accounts_refund(device, USE_LEAVING, leaving_bytes[device]);
    }
    pthread_mutex_unlock(&one_at_a_time);
}
