/* How long the program waits for queued work before memory comes back. Told the time; never reads
 * a clock.
 *
 * Work that runs from host memory is slow, and would outlast the usual wait every time. So work
 * that runs on well after the gate has opened again earns a longer one. Work that needs a call
 * which is held at the gate can look the same, and is known by its outlasting that wait too. A
 * zeroed struct is ready. */
#pragma once

#include "policy/units.h"

#define USUAL_PATIENCE_NS (500 * MILLISECOND)

struct patience {
    uint64_t longer_ns, longer_until_ns;
    uint64_t timeout_at_ns, futile_until_ns;
};

uint64_t patience_ns(const struct patience *patience, uint64_t now_ns);

void patience_note_timeout(struct patience *patience, uint64_t now_ns, uint64_t waited_ns);
void patience_note_still_running(struct patience *patience, uint64_t now_ns);
