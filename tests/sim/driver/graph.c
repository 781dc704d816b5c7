/* Captured graphs: a list of work that is queued again at each launch. */
#include "tests/sim/driver/sim.h"

struct CUgraphExec_st {
    struct CUgraph_st graph;
};

static void free_nodes(CUgraph graph) {
    struct work *node, *next;
    DL_FOREACH_SAFE(graph->nodes, node, next) {
        free(node);
    }
}

void graph_append(CUgraph graph, struct work work) {
    struct work *node = new_object(sizeof *node);
    *node = work;
    DL_APPEND(graph->nodes, node);
}

CUresult sim_cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
    REQUIRE(graph && count);
    if (nodes)
        return unsupported("listing a graph's nodes");
    const struct work *node;
    DL_COUNT(graph->nodes, node, *count);
    return CUDA_SUCCESS;
}

CUresult sim_cuGraphInstantiateWithFlags(CUgraphExec *out, CUgraph graph,
                                         unsigned long long flags) {
    (void)flags;
    TRY(context_check());
    REQUIRE(out && graph);
    *out = new_object(sizeof **out);
    for (const struct work *node = graph->nodes; node; node = node->next)
        graph_append(&(*out)->graph, *node);
    return CUDA_SUCCESS;
}

CUresult sim_cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    TRY(stream_resolve(stream, &stream));
    REQUIRE(executable);
    for (const struct work *node = executable->graph.nodes; node; node = node->next)
        TRY(queue_submit(stream, *node));
    return CUDA_SUCCESS;
}

CUresult sim_cuGraphDestroy(CUgraph graph) {
    REQUIRE(graph);
    free_nodes(graph);
    free(graph);
    return CUDA_SUCCESS;
}

CUresult sim_cuGraphExecDestroy(CUgraphExec executable) {
    REQUIRE(executable);
    free_nodes(&executable->graph);
    free(executable);
    return CUDA_SUCCESS;
}
