/* Every way to take memory and to give it back, as a program that checks its errors would. */
#pragma once

#include <cuda.h>
#include <stdbool.h>

#include "tests/support/programs/check.h"

enum {
    DEVICES = 2,
    INJECTED = CUDA_ERROR_UNKNOWN,
};

/* Repeats a call that an injected fault has failed. */
#define TRY_HARD(call)                                                                             \
    ({                                                                                             \
        CUresult outcome;                                                                          \
        for (int tries = 0; (int)(outcome = (call)) == INJECTED; tries++)                          \
            CHECK(tries < 100);                                                                    \
        outcome;                                                                                   \
    })

/* For a call that only a fault, in the driver or in the host's memory, can fail. */
#define MUST(call) CHECK(TRY_HARD(call) == CUDA_SUCCESS || TRY_HARD(call) == CUDA_SUCCESS)

/* One thread's means of working on one device. */
struct station {
    CUdevice device;
    CUcontext context;
    CUstream stream;
    CUmemoryPool pool; /* never releases anything by itself */
};

struct item {
    const struct route *route;
    size_t size;
    CUdeviceptr address;
    CUmemGenericAllocationHandle handle;
    void *object;
};

struct route {
    const char *name;
    /* False, with nothing held, if there is no room. Any other error ends the program. */
    bool (*take)(const struct station *station, struct item *item);
    /* Works from any station. */
    void (*give_back)(const struct station *station, const struct item *item);
    bool dies_with_context;
};

extern const struct route ROUTES[];
extern const size_t ROUTE_COUNT;

/* In the device's primary context. */
struct station station_open(CUdevice device);
void station_close(const struct station *station);

/* Waits for both devices, and has vramgov read what pools gave back meanwhile. */
void settle(const struct station stations[DEVICES]);

/* An allocation that cannot succeed sends vramgov down its ladder. */
void empty_caches(const struct station stations[DEVICES]);

void check_books(void);
