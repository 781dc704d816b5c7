/* Every call that submits GPU work passes this gate. A trim pauses it, and a move closes it. It is
 * the counterpart of runtime/gate.h, which holds back vramgov's calls for the program's sake. */
#include <stdatomic.h>
#include <stdbool.h>

#include "base/compiler.h"
#include "base/units.h"
#include "os/lock.h"
#include "os/os.h"
#include "shim/backends/cuda/driver/driver.h"
#include "shim/runtime/gate.h"

#define PAUSE_TIMEOUT_NS (2 * SECOND)

/* A thread that enters and one that shuts the gate each raise a count and then read the other's, so
 * one of the two always sees the other. All waits are on gate_changed, since some must also end
 * when runtime/gate.h closes. */
static atomic_uint threads_inside, pauses, waiting_threads;
static atomic_bool is_closed;
static bool (*_Atomic pending_repair)(void);
static _Thread_local unsigned depth;
static _Thread_local bool this_thread_has_paused;

/* Passing. */

static bool must_wait(uint64_t pause_deadline_ns) {
    return is_closed || (pauses > 0 && !this_thread_has_paused && os_now_ns() < pause_deadline_ns);
}

COLD static void step_back_until_open(void) {
    uint64_t pause_deadline_ns = os_now_ns() + PAUSE_TIMEOUT_NS;
    waiting_threads++;
    while (must_wait(pause_deadline_ns)) {
        condition_count_down(&gate_changed, &threads_inside);
        for (struct waiter wait = {&gate_changed}; must_wait(pause_deadline_ns);) {
            wait.deadline_ns = os_now_ns() < pause_deadline_ns ? pause_deadline_ns
                               : is_closed                     ? NEVER
                                                               : 0;
            wait_for_signal(&wait);
        }
        threads_inside++;
    }
    condition_count_down(&gate_changed, &waiting_threads);
}

bool submit_gate_enter(void) {
    while (depth++ == 0) {
        threads_inside++;
        if (UNLIKELY(is_closed || pauses > 0))
            step_back_until_open();
        bool (*repair)(void) = pending_repair;
        if (LIKELY(!repair))
            break;
        submit_gate_leave();
        if (!repair())
            return false;
    }
    return true;
}

void submit_gate_leave(void) {
    if (LIKELY(--depth == 0))
        condition_count_down(&gate_changed, &threads_inside);
}

bool submit_gate_is_inside(void) {
    return depth > 0;
}

void submit_gate_require_repair(bool (*repair)(void)) {
    pending_repair = repair;
}

/* Shutting. */

/* Without this, the next move or the next slice of a long eviction could shut the gate again before
 * any waiting thread had passed. */
static void let_waiting_threads_in(uint64_t timeout_ns) {
    condition_signal(&gate_changed);
    struct waiter wait = {&gate_changed, os_now_ns() + timeout_ns};
    while (waiting_threads > 0 && pauses == 0 && !is_closed && wait_for_signal(&wait))
        continue;
}

bool submit_gate_close(uint64_t deadline_ns) {
    depth++; /* in case the driver calls its own exported functions */
    is_closed = true;
    for (struct waiter wait = {&gate_changed, deadline_ns}; threads_inside > 0;)
        if (gate_is_closing() || !wait_for_signal(&wait))
            return false;
    return true;
}

void submit_gate_open(void) {
    is_closed = false;
    depth--;
    let_waiting_threads_in(SECOND);
}

bool submit_gate_pause(uint64_t deadline_ns) {
    this_thread_has_paused = true;
    pauses++;
    condition_signal(&gate_changed);
    return condition_await_zero(&gate_changed, &threads_inside, sub_sat(deadline_ns, os_now_ns()));
}

void submit_gate_resume(void) {
    pauses--;
    this_thread_has_paused = false;
    let_waiting_threads_in(10 * MILLISECOND);
}

bool submit_gate_holds_up_program(void) {
    return waiting_threads > 0;
}
