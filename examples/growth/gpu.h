/* The little that the server needs from a GPU. cuda.c and metal.c each supply it. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef uintptr_t gpu_memory;

/* Returns the device's name. Any failure other than being out of memory ends the program. */
const char *gpu_open(void);

/* 0 when out of memory. */
gpu_memory gpu_allocate(size_t size);
void gpu_free(gpu_memory memory);

/* Submits some work, and waits for it. */
void gpu_compute(gpu_memory memory, size_t size);
long long gpu_used_bytes(void);
