#include "shim/cuda/spill/work_gate.h"

#include <stdatomic.h>

#include "policy/units.h"
#include "shim/gate.h"
#include "shim/os/os.h"

enum {
    CACHE_LINE = 64
};

/* Threads count themselves in lanes of their own, so an open gate costs them no shared write. Each
 * side raises its own mark and then reads the other's, so one of the two always sees the other. */
static struct lane { _Alignas(CACHE_LINE) atomic_uint threads; } lanes[64];
static atomic_bool is_closed;

/* Written while the gate is closed. Readers come first, so two moves in a row cannot starve them.
 */
static pthread_rwlock_t closure = PTHREAD_RWLOCK_INITIALIZER;

static _Thread_local struct lane *own_lane;
static _Thread_local unsigned depth;

static struct lane *lane_of_this_thread(void) {
    static atomic_uint threads_seen;
    if (!own_lane)
        own_lane = &lanes[threads_seen++ % COUNT_OF(lanes)];
    return own_lane;
}

void work_gate_enter(void) {
    if (depth++ > 0)
        return;
    struct lane *lane = lane_of_this_thread();
    lane->threads++;
    if (!is_closed)
        return;
    lane->threads--;
    pthread_rwlock_rdlock(&closure);
    lane->threads++;
    pthread_rwlock_unlock(&closure);
}

void work_gate_leave(void) {
    if (--depth == 0)
        own_lane->threads--;
}

bool work_gate_is_inside(void) {
    return depth > 0;
}

bool work_gate_close(uint64_t deadline_ns) {
    depth++; /* in case the driver calls its own exported functions */
    pthread_rwlock_wrlock(&closure);
    is_closed = true;
    for (const struct lane *lane = lanes; lane < lanes + COUNT_OF(lanes); lane++) {
        while (lane->threads > 0) {
            if (os_now_ns() >= deadline_ns || gate_is_closing())
                return false;
            os_sleep(20 * MICROSECOND);
        }
    }
    return true;
}

void work_gate_open(void) {
    is_closed = false;
    pthread_rwlock_unlock(&closure);
    depth--;
}
