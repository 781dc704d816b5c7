/* How long a move waits for queued work. Told the time; never reads a clock.
 *
 * Work that runs from host memory is slow, and would outlast a fixed wait every time. Work that is
 * waiting for a call at the closed gate would outlast any. The first kind is known by its running
 * on well after the gate has opened again. A zeroed struct is ready. */
#pragma once

#include <stdint.h>

struct patience {
    uint64_t extra_ns;
    uint64_t timeout_at_ns, timeout_after_ns;
};

uint64_t patience_ns(const struct patience *patience);

void patience_note_wait(struct patience *patience, uint64_t waited_ns); /* that succeeded */
void patience_note_timeout(struct patience *patience, uint64_t now_ns);
void patience_note_still_running(struct patience *patience, uint64_t now_ns);
