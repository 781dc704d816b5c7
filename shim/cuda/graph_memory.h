/* The memory that the driver keeps on each device for graphs' allocation nodes. It grows when a
 * graph is uploaded or launched, and stays until a trim. */
#pragma once

#include "policy/interval.h"
#include "shim/cuda/graph_needs.h"

/* A graph in a stream. Neither number is ever reused, unlike their handles. */
struct tenancy {
    uint64_t graph; /* 0 for none */
    unsigned long long stream_id;
};

/* Gives none if the driver is too old to say. */
struct tenancy graph_memory_tenancy(uint64_t graph, CUstream stream);

static inline bool graph_memory_is_same(struct tenancy a, struct tenancy b) {
    return a.graph != 0 && a.graph == b.graph && a.stream_id == b.stream_id;
}

/* A call that maps a graph's memory. */
struct graph_use {
    CUresult (*call)(const struct graph_use *use);
    void *real;
    void *subject; /* for `call` */
    CUstream stream;
    const struct graph_needs *needs;
    struct tenancy tenancy;
    uint64_t held_bytes; /* by the results of its last launch, which no trim can have taken */
};

/* Makes the call within the limit. */
CUresult graph_memory_use(const struct graph_use *use);

CUresult graph_memory_trim_for_program(PFN_cuDeviceGraphMemTrim_v11040 real, CUdevice device);

/* These take ANY_DEVICE too, and are as in pools.h. */
void graph_memory_recount(int device);
uint64_t graph_memory_cached_bytes(int device);
void graph_memory_trim(int device, uint64_t bytes);
bool graph_memory_disregard_graphs(int device, uint64_t bytes);

/* One graph's allocation has been freed, and another graph may use it. Nothing is trimmed then. */
void graph_memory_note_reachable(struct interval life);
