/* Tells a server's work from its health checks, by how fast it frees large blocks: asyncio takes
 * one for every read from a socket. Told the time. A zeroed one is ready.
 *
 * Threads may share it. A race loses a few bytes, which only puts the verdict off. */
#pragma once

#include <stdint.h>

struct turnover {
    _Atomic uint64_t second_began_ns, bytes_this_second, bytes_since_verdict;
};

enum turnover_verdict {
    TURNOVER_TOO_LITTLE,
    TURNOVER_TRICKLE, /* enough for a trim, but too slow to put one off */
    TURNOVER_WORK,
};

enum turnover_verdict turnover_add(struct turnover *turnover, uint64_t bytes, uint64_t now_ns);
