/* Changes to an executable graph. Launches that are queued already keep the work they had. */
#include "tests/sim/driver/graph.h"

static CUgraphExecUpdateResult compare(CUgraph old, CUgraph graph, CUgraphNode *error_node) {
    CUgraphNode counterpart = old->nodes;
    FOR_EACH_NODE(graph, node) {
        if (!counterpart)
            return CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
        if (counterpart->type != node->type) {
            *error_node = node;
            return CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED;
        }
        counterpart = graph_walk(old, counterpart);
    }
    return counterpart ? CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED : CU_GRAPH_EXEC_UPDATE_SUCCESS;
}

CUresult sim_cuGraphExecUpdate(CUgraphExec executable, CUgraph graph, CUgraphNode *error_node,
                               CUgraphExecUpdateResult *result) {
    REQUIRE(error_node && result);
    *error_node = NULL;
    *result = CU_GRAPH_EXEC_UPDATE_ERROR;
    TRY(graph_exec_check(executable));
    REQUIRE(graph && !graph->parent);
    *result = graph_is_taken_by_another(graph, executable)
                  ? CU_GRAPH_EXEC_UPDATE_ERROR_NOT_SUPPORTED
                  : compare(executable->graph, graph, error_node);
    if (*result != CU_GRAPH_EXEC_UPDATE_SUCCESS)
        return CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
    CUgraph copy = graph_copy(graph);
    CUgraphNode counterpart = executable->graph->nodes;
    FOR_EACH_NODE(copy, node) { /* nodes are still named by those of the first graph */
        node->original_id = counterpart->original_id;
        counterpart = graph_walk(executable->graph, counterpart);
    }
    graph_release(executable->graph);
    executable->graph = copy;
    executable->original_id = graph->id;
    return CUDA_SUCCESS;
}

CUresult sim_cuGraphExecUpdate_v2(CUgraphExec executable, CUgraph graph,
                                  CUgraphExecUpdateResultInfo *outcome) {
    REQUIRE(outcome);
    outcome->errorFromNode = NULL;
    return sim_cuGraphExecUpdate(executable, graph, &outcome->errorNode, &outcome->result);
}

static CUresult find_copy(CUgraphExec executable, CUgraphNode original, CUgraphNode *copy) {
    TRY(graph_exec_check(executable));
    REQUIRE(original);
    FOR_EACH_NODE(executable->graph, node) {
        if (node->original_id == original->id) {
            *copy = node;
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_INVALID_VALUE;
}

static bool is_linear(const struct work *work) {
    return work->shape.rows <= 1 && work->shape.layers <= 1;
}

static bool are_alike(CUdeviceptr a, CUdeviceptr b) {
    return region_is_device_address(a) == region_is_device_address(b);
}

static bool may_become(const struct CUgraphNode_st *node, const struct work *work) {
    const struct work *old = &node->work;
    if (!are_alike(old->to, work->to) || !are_alike(old->from, work->from))
        return false;
    return (is_linear(old) && is_linear(work)) ||
           (node->type == CU_GRAPH_NODE_TYPE_MEMSET && old->size == work->size &&
            memcmp(&old->shape, &work->shape, sizeof old->shape) == 0);
}

static CUresult set_child(CUgraphNode parent, CUgraph graph) {
    CUgraphNode unused, counterpart = parent->child->nodes;
    REQUIRE(graph && !graph_has_memory_nodes(graph) && !graph_has_memory_nodes(parent->child));
    REQUIRE(compare(parent->child, graph, &unused) == CU_GRAPH_EXEC_UPDATE_SUCCESS);
    FOR_EACH_NODE(graph, node) {
        graph_set_work(counterpart, node->work);
        counterpart = graph_walk(parent->child, counterpart);
    }
    return CUDA_SUCCESS;
}

static CUresult set(CUgraphExec executable, CUgraphNode original, CUgraphNodeParams description) {
    CUgraphNode node;
    TRY(find_copy(executable, original, &node));
    REQUIRE(node->type == description.type);
    if (node->child)
        return set_child(node, description.graph.graph);
    struct work work;
    TRY(graph_make_work(&description, &work));
    bool is_allowed = may_become(node, &work);
    if (is_allowed)
        graph_set_work(node, work);
    launch_release(work.launch);
    return is_allowed ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult sim_cuGraphExecNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                      CUgraphNodeParams *parameters) {
    REQUIRE(parameters);
    return set(executable, node, *parameters);
}

CUresult sim_cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                            const CUDA_KERNEL_NODE_PARAMS_v1 *parameters) {
    return set(executable, node, graph_describe_kernel(parameters, sizeof *parameters));
}

CUresult sim_cuGraphExecKernelNodeSetParams_v2(CUgraphExec executable, CUgraphNode node,
                                               const CUDA_KERNEL_NODE_PARAMS_v2 *parameters) {
    return set(executable, node, graph_describe_kernel(parameters, sizeof *parameters));
}

CUresult sim_cuGraphExecMemcpyNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                            const CUDA_MEMCPY3D *parameters, CUcontext context) {
    return set(executable, node, graph_describe_copy(parameters, context));
}

CUresult sim_cuGraphExecMemsetNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                            const CUDA_MEMSET_NODE_PARAMS *parameters,
                                            CUcontext context) {
    return set(executable, node, graph_describe_fill(parameters, context));
}

CUresult sim_cuGraphExecChildGraphNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                                CUgraph child) {
    return set(executable, node, (CUgraphNodeParams){CU_GRAPH_NODE_TYPE_GRAPH, .graph = {child}});
}
