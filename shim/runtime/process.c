#include "shim/runtime/process.h"

#include <stdatomic.h>

#include "config/settings.h"
#include "shim/runtime/config.h"

struct process process;
static _Atomic uint64_t last_stamp;

enum phase process_phase(void) {
    enum phase phase = process.phase;
    return phase == PHASE_WAITING && config()->mode == MODE_OFF ? PHASE_STOPPED : phase;
}

uint64_t stamp_next(void) {
    return atomic_fetch_add(&last_stamp, 2) + 2;
}

uint64_t stamp_current(void) {
    return last_stamp + 1;
}
