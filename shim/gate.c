#include "shim/gate.h"

#include <stdatomic.h>

#include "policy/units.h"
#include "shim/os/os.h"

#define BRIEF_CLOSURE_PATIENCE_NS (2 * SECOND)

/* Each side raises its own count and then reads the other's, so one of the two always sees the
 * other. Waiting is rare enough to be done by polling. */
static atomic_uint threads_inside;
static atomic_uint closures[GATE_CLOSURE_KINDS];
static _Thread_local unsigned depth;

static bool wait_for_at_most(const atomic_uint *count, unsigned most, uint64_t patience_ns) {
    if (*count <= most)
        return true;
    uint64_t deadline_ns = os_now_ns() + patience_ns;
    while (*count > most && os_now_ns() < deadline_ns)
        os_sleep(100 * MICROSECOND);
    return *count <= most;
}

bool gate_is_closing(void) {
    return closures[GATE_BRIEFLY] > 0 || closures[GATE_INDEFINITELY] > 0;
}

static bool step_inside(void) {
    do {
        threads_inside++;
        if (!gate_is_closing())
            return true;
        threads_inside--;
    } while (closures[GATE_INDEFINITELY] == 0 &&
             wait_for_at_most(&closures[GATE_BRIEFLY], 0, BRIEF_CLOSURE_PATIENCE_NS));
    return false;
}

bool gate_enter(void) {
    if (depth == 0 && !step_inside())
        return false;
    depth++;
    return true;
}

void gate_leave(void) {
    if (--depth == 0)
        threads_inside--;
}

bool gate_is_inside(void) {
    return depth > 0;
}

bool gate_close(enum gate_closure closure, uint64_t patience_ns) {
    closures[closure]++;
    return wait_for_at_most(&threads_inside, depth > 0, patience_ns);
}

void gate_open(enum gate_closure closure) {
    closures[closure]--;
}
