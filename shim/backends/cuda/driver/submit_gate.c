/* Every call that submits GPU work passes this gate. A trim pauses it, and a move closes it. It is
 * the counterpart of shim/runtime/gate.h, which holds back vramgov's calls for the program's sake.
 */
#include <pthread.h>
#include <stdatomic.h>

#include "base/compiler.h"
#include "base/units.h"
#include "os/os.h"
#include "shim/backends/cuda/driver/driver.h"
#include "shim/runtime/gate.h"
#include "shim/runtime/lanes.h"

#define PAUSE_TIMEOUT_NS (2 * SECOND)

static struct lanes inside;
static _Thread_local struct lane_user this_thread;
static atomic_bool is_closed;
static atomic_uint pauses, waiting_threads;
static _Thread_local bool this_thread_has_paused;

/* Written while the gate is closed. Readers come first, so two moves in a row cannot starve them.
 */
static pthread_rwlock_t closure = PTHREAD_RWLOCK_INITIALIZER;

static bool is_resumed(void) {
    return pauses == 0;
}

COLD static void step_back_until_open(void) {
    uint64_t deadline_ns = os_now_ns() + PAUSE_TIMEOUT_NS;
    waiting_threads++;
    do {
        lanes_leave(&inside, &this_thread);
        if (!this_thread_has_paused)
            os_await(is_resumed, sub_sat(deadline_ns, os_now_ns()));
        pthread_rwlock_rdlock(&closure);
        lanes_enter(&inside, &this_thread);
        pthread_rwlock_unlock(&closure);
    } while (!is_resumed() && !this_thread_has_paused && os_now_ns() < deadline_ns);
    waiting_threads--;
}

void submit_gate_enter(void) {
    if (UNLIKELY(this_thread.depth++ > 0))
        return;
    lanes_enter(&inside, &this_thread);
    if (UNLIKELY(is_closed || pauses > 0))
        step_back_until_open();
}

void submit_gate_leave(void) {
    if (LIKELY(--this_thread.depth == 0))
        lanes_leave(&inside, &this_thread);
}

bool submit_gate_is_inside(void) {
    return this_thread.depth > 0;
}

bool submit_gate_close(uint64_t deadline_ns) {
    this_thread.depth++; /* in case the driver calls its own exported functions */
    pthread_rwlock_wrlock(&closure);
    is_closed = true;
    while (lanes_count(&inside) > 0) {
        if (os_now_ns() >= deadline_ns || gate_is_closing())
            return false;
        os_sleep(20 * MICROSECOND);
    }
    return true;
}

void submit_gate_open(void) {
    is_closed = false;
    pthread_rwlock_unlock(&closure);
    this_thread.depth--;
}

bool submit_gate_pause(uint64_t deadline_ns) {
    this_thread_has_paused = true;
    pauses++;
    while (lanes_count(&inside) > 0) {
        if (os_now_ns() >= deadline_ns)
            return false;
        os_sleep(20 * MICROSECOND);
    }
    return true;
}

static bool has_let_waiters_in(void) {
    return waiting_threads == 0 || pauses > 0;
}

/* Or the next slice of a long eviction would pause the gate again before anyone had passed. */
void submit_gate_resume(void) {
    pauses--;
    this_thread_has_paused = false;
    os_await(has_let_waiters_in, 10 * MILLISECOND);
}

bool submit_gate_holds_up_program(void) {
    return waiting_threads > 0;
}
