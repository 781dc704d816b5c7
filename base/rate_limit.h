/* Limits the events in each second. A zeroed struct is ready. The caller serialises access. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct rate {
    uint64_t window_ends_ns;
    unsigned admitted;
    unsigned dropped;
};

/* If the event is admitted, `dropped` is set to how many were dropped just before it. */
bool rate_admits(struct rate *rate, uint64_t now_ns, unsigned per_second, unsigned *dropped);
