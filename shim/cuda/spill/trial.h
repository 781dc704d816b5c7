/* Work of each kind on a few words, checked against what the CPU computes. For the probe. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "shim/cuda/api.h"

enum {
    TRIAL_WORDS = 1024,
    TRIAL_BYTES = 4 * TRIAL_WORDS,
};

/* In place of the driver's error, when it has succeeded and the data is wrong. */
#define WRONG_DATA ((CUresult)-1)

struct trial {
    CUstream stream;
    CUfunction kernel;
    CUdeviceptr words;     /* TRIAL_BYTES that are written, copied and read */
    CUdeviceptr workspace; /* three times that */
    uint32_t expected[TRIAL_WORDS];
};

CUresult trial_load_kernel(CUmodule *module, CUfunction *kernel);

/* Copies, fills, a kernel and atomics. */
CUresult trial_run(struct trial *trial);

/* The same as a graph. It is not captured, since that could fail another thread's calls. */
CUresult trial_instantiate(const struct trial *trial, CUgraphExec *executable);
CUresult trial_replay(struct trial *trial, CUgraphExec executable);

/* Whether the words are still as the last run left them. */
CUresult trial_check_words(const struct trial *trial);
