/* The memory that the driver keeps on each device for graphs' allocation nodes. It grows when a
 * graph is uploaded or launched, and stays until a trim. */
#pragma once

#include "shim/cuda/graph_needs.h"

/* A call that maps a graph's memory. */
struct graph_use {
    CUresult (*call)(const struct graph_use *use);
    void *real;
    CUgraphExec executable; /* NULL while it is being instantiated */
    CUstream stream;
    void *arguments;
};

/* Makes the call within the limit. `identity` is new whenever the executable is, or is updated. */
CUresult graph_memory_use(const struct graph_use *use, const struct graph_needs *needs,
                          uint64_t identity);

CUresult graph_memory_trim_for_program(PFN_cuDeviceGraphMemTrim_v11040 real, CUdevice device);

/* These take ANY_DEVICE too, and are as in pools.h. */
void graph_memory_recount(int device);
uint64_t graph_memory_cached_bytes(int device);
uint64_t graph_memory_trim(int device, uint64_t bytes);

/* The driver may count memory as used although a trim would release it. */
bool graph_memory_is_held(int device);
