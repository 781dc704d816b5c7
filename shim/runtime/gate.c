#include "shim/runtime/gate.h"

#include <stdatomic.h>

#include "base/compiler.h"
#include "base/units.h"
#include "os/lock.h"
#include "os/os.h"
#include "shim/runtime/process.h"

#define BRIEF_CLOSURE_TIMEOUT_NS (2 * SECOND)

/* Whoever enters or closes the gate raises one count and then reads the other, so one of the two
 * always sees the other. */
static atomic_uint threads_inside, closures[GATE_CLOSURE_KINDS];
static _Thread_local unsigned depth;

struct condition gate_changed;

bool gate_is_closing(void) {
    return closures[GATE_BRIEFLY] > 0 || closures[GATE_INDEFINITELY] > 0;
}

static bool await_brief_closure(void) {
    return closures[GATE_INDEFINITELY] == 0 &&
           condition_await_zero(&gate_changed, &closures[GATE_BRIEFLY], BRIEF_CLOSURE_TIMEOUT_NS);
}

bool gate_enter(void) {
    while (depth == 0) {
        threads_inside++;
        if (LIKELY(!gate_is_closing()))
            break;
        condition_count_down(&gate_changed, &threads_inside);
        if (!await_brief_closure())
            return false;
    }
    depth++;
    return true;
}

bool gate_enter_if_governed(void) {
    return process_is_governed() && gate_enter();
}

bool gate_enter_beside_captures(void) {
    if (depth++ == 0)
        threads_inside++;
    if (closures[GATE_BRIEFLY] == 0)
        return true;
    gate_leave();
    return false;
}

void gate_leave(void) {
    if (--depth == 0)
        condition_count_down(&gate_changed, &threads_inside);
}

bool gate_is_inside(void) {
    return depth > 0;
}

bool gate_close(enum gate_closure closure, uint64_t timeout_ns) {
    closures[closure]++;
    condition_signal(&gate_changed);
    struct waiter wait = {&gate_changed, add_sat(os_now_ns(), timeout_ns)};
    while (threads_inside > gate_is_inside())
        if (!wait_for_signal(&wait))
            return false;
    return true;
}

void gate_open(enum gate_closure closure) {
    condition_count_down(&gate_changed, &closures[closure]);
}

void gate_forget_in_child(void) {
    threads_inside = gate_is_inside();
}
