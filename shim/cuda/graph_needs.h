/* How much memory a graph's allocation nodes can take when it is launched. */
#pragma once

#include <stdbool.h>

#include "policy/budget.h"
#include "policy/ranges.h"
#include "shim/cuda/api.h"

struct graph_needs {
    bool any;
    uint64_t bytes[MOST_DEVICES];
    struct ranges results;       /* what a launch leaves allocated */
    uint64_t result_bytes;       /* their union, or 0 unless all is on one device */
    struct ranges foreign_frees; /* where its nodes free other graphs' results */
};

/* Opens the accounts of the devices concerned. Whatever the result, graph_needs_end must follow. */
CUresult graph_needs_of(CUgraph graph, struct graph_needs *needs);
void graph_needs_end(struct graph_needs *needs);
