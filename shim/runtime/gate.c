#include "shim/runtime/gate.h"

#include <stdatomic.h>

#include "base/compiler.h"
#include "base/units.h"
#include "os/os.h"
#include "shim/runtime/lanes.h"

#define BRIEF_CLOSURE_TIMEOUT_NS (2 * SECOND)

static struct lanes inside;
static _Thread_local struct lane_user this_thread;
static atomic_uint closures[GATE_CLOSURE_KINDS];

bool gate_is_closing(void) {
    return closures[GATE_BRIEFLY] > 0 || closures[GATE_INDEFINITELY] > 0;
}

static bool try_to_step_inside(void) {
    lanes_enter(&inside, &this_thread);
    if (LIKELY(!gate_is_closing()))
        return true;
    lanes_leave(&inside, &this_thread);
    return false;
}

static bool has_no_brief_closure(void) {
    return closures[GATE_BRIEFLY] == 0;
}

COLD static bool step_inside_after_closure(void) {
    while (closures[GATE_INDEFINITELY] == 0 &&
           os_await(has_no_brief_closure, BRIEF_CLOSURE_TIMEOUT_NS))
        if (try_to_step_inside())
            return true;
    return false;
}

bool gate_enter(void) {
    if (LIKELY(this_thread.depth == 0) && !try_to_step_inside() && !step_inside_after_closure())
        return false;
    this_thread.depth++;
    return true;
}

bool gate_enter_beside_captures(void) {
    if (this_thread.depth++ == 0)
        lanes_enter(&inside, &this_thread);
    if (has_no_brief_closure())
        return true;
    gate_leave();
    return false;
}

void gate_leave(void) {
    if (LIKELY(--this_thread.depth == 0))
        lanes_leave(&inside, &this_thread);
}

bool gate_is_inside(void) {
    return this_thread.depth > 0;
}

static bool has_no_other_inside(void) {
    return lanes_count(&inside) <= gate_is_inside();
}

bool gate_close(enum gate_closure closure, uint64_t timeout_ns) {
    closures[closure]++;
    return os_await(has_no_other_inside, timeout_ns);
}

void gate_open(enum gate_closure closure) {
    closures[closure]--;
}

void gate_forget_in_child(void) {
    inside = (struct lanes){0};
}
