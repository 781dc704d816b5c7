/* How much memory a graph's allocation nodes can take when it is launched. */
#pragma once

#include <stdbool.h>

#include "policy/budget.h"
#include "policy/ranges.h"
#include "shim/cuda/api.h"

struct graph_needs {
    bool any;
    uint64_t bytes[MOST_DEVICES];
    /* What a launch leaves allocated, if all is on one device, and addresses that take that in. */
    uint64_t result_bytes;
    struct range results;
    bool frees_others; /* it has a node that frees another graph's result */
};

/* Opens the accounts of the devices concerned. */
CUresult graph_needs_of(CUgraph graph, struct graph_needs *needs);
