/* The CUDA back end as the core sees it, and the steps that the allocating hooks share. */
#pragma once

#include "policy/hints.h"
#include "shim/cuda/api.h"
#include "shim/governor.h"
#include "shim/relief.h"
#include "shim/tally.h"

extern const struct backend CUDA_BACKEND;

/* Pools and graph memory grow and shrink in pieces of this size. */
#define POOL_STEP (32 * MIB)

/* Device memory comes in pages of this size. */
#define DEVICE_PAGE (2 * MIB)

/* What an allocation of this size takes up. */
uint64_t backend_footprint(uint64_t size);

/* Starts vramgov if need be, and reserves the bytes. False if the limit refuses them. The second
 * has the own cache make way first. */
bool backend_reserve(int account, uint64_t bytes);
bool backend_admit(int account, uint64_t bytes);

/* Ends the reservation, once what the allocation did cost has been charged. */
CUresult backend_conclude(CUresult result, int account, uint64_t reserved_bytes);

void backend_note_growth(int account);
void backend_note_growth_in(CUcontext owner, int account); /* if the current one is known */

/* Such a library can give a network card the pages of a block, with no CUDA call. */
bool backend_has_rdma(void);

/* relief_seek, once the device is known. */
COLD bool backend_seek_relief(struct relief *relief);

/* Makes a driver call that has no effect when it runs out of memory, and repeats it for as long as
 * vramgov can give memory back. A success counts as work. The second form says what the call takes.
 */
#define CALL_WITH_RELIEF(result, call) CALL_WITH_RELIEF_FOR(ANY_DEVICE, 0, result, call)
#define CALL_WITH_RELIEF_FOR(account, bytes, result, call)                                         \
    do {                                                                                           \
        uint64_t trim_count = tally_trim_count();                                                  \
        if (UNLIKELY(((result) = (call)) == CUDA_ERROR_OUT_OF_MEMORY)) {                           \
            struct relief relief = {{account, bytes}, trim_count};                                 \
            while (backend_seek_relief(&relief) &&                                                 \
                   ((result) = (call)) == CUDA_ERROR_OUT_OF_MEMORY)                                \
                continue;                                                                          \
            relief_end(relief);                                                                    \
        }                                                                                          \
        if (LIKELY((result) == CUDA_SUCCESS))                                                      \
            governor_note_work(&CUDA_BACKEND);                                                     \
    } while (0)
