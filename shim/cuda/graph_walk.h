/* Every node of a graph and of its child graphs. */
#pragma once

#include "shim/cuda/api.h"

struct graph_node {
    CUgraphNode handle;
    CUgraphNodeType type;
    CUgraphNode outermost; /* the node of the first graph that is, or holds, this one */
};

/* Stops at the first error, which may be the visitor's. */
CUresult graph_walk(CUgraph graph, CUresult (*visit)(void *, struct graph_node), void *argument);
