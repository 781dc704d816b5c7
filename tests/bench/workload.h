/* The hot paths, as loops that can be timed or counted. */
#pragma once

#include <cuda.h>
#include <stdint.h>

struct workload {
    void (*step)(struct workload *workload, long times);

    /* Pairs: each step frees one live block, and allocates one of the same size in its place. */
    CUdeviceptr *blocks;
    uint32_t *turns; /* which block, for each step; it repeats */
    uint32_t next_turn;
    size_t size;

    /* Launches. */
    CUfunction kernel;
    CUdeviceptr arguments[8];
};

/* Call once, before any workload is made. `kind` is the first word of those that will be. */
void workload_prepare(const char *kind);

/* Call on each other thread that is to take steps. */
void workload_prepare_thread(void);

/* From the words that follow, warmed up:
 *   newest|oldest|random LIVE_BLOCKS BYTES
 *   sizes CACHED_SIZES      takes and frees one at random of that many blocks, no two alike
 *   launch                  a kernel with 8 parameters, each in a block of its own */
struct workload workload_of(char **words);
