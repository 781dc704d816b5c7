/* A block, and the CPU's model of it. Only a few windows of it are ever written, since untouched
 * bytes cost the simulator nothing to move. */
#pragma once

#include "tests/stress/programs/gpu.h"

enum {
    WINDOWS = 3, /* the start, the end, and the border between two pieces or else the middle */
    WINDOW_WORDS = 16,
    WINDOW_BYTES = WINDOW_WORDS * sizeof(uint32_t),
};

struct block {
    CUdeviceptr address; /* 0 if there is none */
    size_t size;
    CUcontext context;
    uint32_t words[WINDOWS][WINDOW_WORDS]; /* once all that is queued has run */
};

CUdeviceptr block_window(const struct block *block, unsigned window);

/* Takes on a new allocation of the current context, and queues its first words. */
void block_adopt(struct block *block, CUdeviceptr address, size_t size, CUstream stream);
void block_allocate(struct block *block, size_t size, CUstream stream);

/* Queues a kernel that names the block, for each window. */
void block_add(struct block *block, const struct kernels *kernels, CUstream stream);

void block_compare(const struct block *block, unsigned window, const uint32_t *found);
void block_check_words(const struct block *block, const struct lane *lane);
/* Wherever it is, the driver must call it ordinary device memory. */
void block_check_pointer(const struct block *block, unsigned window);

bool block_is_spilled(const struct block *block);
