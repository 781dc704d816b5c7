/* When the heartbeat next renews the residency of GPU memory. The caller supplies the time. */
#pragma once

#include <stdint.h>

struct heartbeat {
    uint64_t keep_alive_ns, period_ns;
    uint64_t submitted_ns, until_ns;
    uint64_t next_ns;  /* when a beat is due; NEVER once the keep-alive is over */
    unsigned setbacks; /* beats lost to memory pressure since the last submission */
};

enum beat {
    BEAT_MADE,
    BEAT_BLOCKED, /* the program was changing a residency set */
    BEAT_UNDER_PRESSURE,
};

struct heartbeat heartbeat_start(uint64_t keep_alive_ns, uint64_t period_ns);
/* A new keep-alive counts from the last submission. */
void heartbeat_adjust(struct heartbeat *heartbeat, uint64_t now_ns, uint64_t keep_alive_ns,
                      uint64_t period_ns);
/* No beat is due until the next submission. */
void heartbeat_stop(struct heartbeat *heartbeat);
void heartbeat_note_submission(struct heartbeat *heartbeat, uint64_t now_ns);
void heartbeat_note_beat(struct heartbeat *heartbeat, uint64_t now_ns, enum beat beat);
