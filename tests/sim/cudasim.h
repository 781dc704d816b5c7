/* What the simulated driver exports for tests, beyond the CUDA API. */
#pragma once

#include <stdint.h>

/* This process's books on one device:
 *   used, peak    device bytes
 *   allocations   how many times device memory was taken, by any route
 *   contexts      how many are alive */
uint64_t cudasim_stat(int device, const char *name);

/* In these, `symbol` is an exported name such as "cuMemFree_v2". */

/* Calls so far, counted as they arrive. */
uint64_t cudasim_calls(const char *symbol);
/* After `skip` more calls, the next `count` fail with `error` and have no effect. */
void cudasim_fail(const char *symbol, int skip, int count, int error);
/* Each call first sleeps this long, without blocking other threads. */
void cudasim_delay(const char *symbol, int milliseconds);

/* The successful cuGetProcAddress calls so far, oldest first; NULL past the last. */
struct cudasim_lookup {
    char name[64];
    int version;
    uint64_t flags;
    void **out; /* where the caller wanted the answer */
};

const struct cudasim_lookup *cudasim_lookup(int index);

/* From now on every call fails with CUDA_ERROR_DEINITIALIZED, as it may while a process exits. */
void cudasim_shut_down(void);
