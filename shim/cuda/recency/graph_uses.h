/* A graph's launch shows no arguments. So the addresses in its nodes are listed when it is
 * instantiated or changed, and count as used whenever it is launched. */
#pragma once

#include "shim/cuda/recency/uses.h"

/* Call each after the driver has succeeded. */

void graph_uses_learn(CUgraphExec executable, CUgraph graph);
void graph_uses_learn_node(CUgraphExec executable, CUgraphNode node, CUgraphNodeParams parameters);
void graph_uses_replay(const struct uses *uses, CUgraphExec executable);

/* Before the driver can issue the handle again. */
void graph_uses_forget(CUgraphExec executable);

/* The older ways to describe a node, in the general form. */
CUgraphNodeParams graph_uses_kernel(CUfunction function, CUkernel kernel, void **parameters,
                                    void **extra);
CUgraphNodeParams graph_uses_copy(const CUDA_MEMCPY3D *copy);
CUgraphNodeParams graph_uses_fill(CUdeviceptr address);
CUgraphNodeParams graph_uses_child(CUgraph graph);
