/* How much memory a graph's allocation nodes can take when it is launched. */
#pragma once

#include <stdbool.h>

#include "policy/budget.h"
#include "shim/cuda/api.h"

struct graph_needs {
    bool any;
    uint64_t bytes[MOST_DEVICES];
};

/* Opens the accounts of the devices concerned. */
CUresult graph_needs_of(CUgraph graph, struct graph_needs *needs);
