/* A budget of events for each second. A zeroed struct is ready. The caller serialises access. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct rate {
    uint64_t window_ends_ns;
    unsigned admitted;
    unsigned dropped;
};

/* On true, `dropped` is how many events were turned away since the last admitted one. */
bool rate_admits(struct rate *rate, uint64_t now_ns, unsigned per_second, unsigned *dropped);
