/* What probe.c adds to the library. Weak, since the programs get it by preloading. */
#pragma once

#include <stdint.h>

#define PROBE __attribute__((weak, visibility("default")))

/* What is charged, less the frees that only wait to be seen complete. */
PROBE uint64_t probe_held_bytes(int device);
PROBE uint64_t probe_pinned_bytes(void);
/* The rest: reservations, and those frees. */
PROBE uint64_t probe_unsettled_bytes(int device);

/* The library's own use of malloc. After `skip` more allocations the next one fails. */
PROBE void probe_fail_host_allocation(int64_t skip);
PROBE int64_t probe_host_allocations(void);
PROBE int64_t probe_host_blocks_held(void);
