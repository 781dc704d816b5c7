/* Kernel, copy and fill nodes: adding them, and reading their parameters. */
#include "tests/sim/driver/copy.h"
#include "tests/sim/driver/graph.h"
#include "tests/sim/driver/kernel.h"

/* Each version of these parameters begins with the fields of the one before. */

CUgraphNodeParams graph_describe_kernel(const void *parameters, size_t size) {
    CUgraphNodeParams description = {CU_GRAPH_NODE_TYPE_KERNEL};
    if (parameters)
        memcpy(&description.kernel, parameters, size);
    return description;
}

CUgraphNodeParams graph_describe_copy(const CUDA_MEMCPY3D *parameters, CUcontext context) {
    CUgraphNodeParams description = {CU_GRAPH_NODE_TYPE_MEMCPY, .memcpy.copyCtx = context};
    if (parameters)
        description.memcpy.copyParams = *parameters;
    return description;
}

CUgraphNodeParams graph_describe_fill(const CUDA_MEMSET_NODE_PARAMS *parameters,
                                      CUcontext context) {
    CUgraphNodeParams description = {CU_GRAPH_NODE_TYPE_MEMSET, .memset.ctx = context};
    if (parameters)
        memcpy(&description.memset, parameters, sizeof *parameters);
    return description;
}

CUresult graph_make_work(const CUgraphNodeParams *description, struct work *work) {
    CUDA_KERNEL_NODE_PARAMS_v2 kernel;
    CUDA_MEMSET_NODE_PARAMS fill;
    switch (description->type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
        memcpy(&kernel, &description->kernel, sizeof kernel);
        REQUIRE(kernel.func || kernel.kern);
        return kernel_make_work(&kernel, work);
    case CU_GRAPH_NODE_TYPE_MEMCPY:
        TRY(copy_from_parameters(&description->memcpy.copyParams, work));
        break;
    case CU_GRAPH_NODE_TYPE_MEMSET:
        memcpy(&fill, &description->memset, sizeof fill);
        TRY(fill_from_parameters(&fill, work));
        break;
    default:
        return unsupported("this type of node");
    }
    REQUIRE(!transfer_is_empty(work));
    return CUDA_SUCCESS;
}

CUresult graph_add_work(CUgraphNode *out, CUgraph graph, const CUgraphNode *dependencies,
                        size_t count, CUgraphNodeParams description) {
    struct work work;
    TRY(graph_make_work(&description, &work));
    CUresult result = graph_add_node(graph, description.type, dependencies, count, out);
    if (result == CUDA_SUCCESS)
        graph_set_work(*out, work);
    launch_release(work.launch);
    return result;
}

CUresult sim_cuGraphAddKernelNode(CUgraphNode *out, CUgraph graph, const CUgraphNode *dependencies,
                                  size_t count, const CUDA_KERNEL_NODE_PARAMS_v1 *parameters) {
    return graph_add_work(out, graph, dependencies, count,
                          graph_describe_kernel(parameters, sizeof *parameters));
}

CUresult sim_cuGraphAddKernelNode_v2(CUgraphNode *out, CUgraph graph,
                                     const CUgraphNode *dependencies, size_t count,
                                     const CUDA_KERNEL_NODE_PARAMS_v2 *parameters) {
    return graph_add_work(out, graph, dependencies, count,
                          graph_describe_kernel(parameters, sizeof *parameters));
}

CUresult sim_cuGraphAddMemcpyNode(CUgraphNode *out, CUgraph graph, const CUgraphNode *dependencies,
                                  size_t count, const CUDA_MEMCPY3D *parameters,
                                  CUcontext context) {
    return graph_add_work(out, graph, dependencies, count,
                          graph_describe_copy(parameters, context));
}

CUresult sim_cuGraphAddMemsetNode(CUgraphNode *out, CUgraph graph, const CUgraphNode *dependencies,
                                  size_t count, const CUDA_MEMSET_NODE_PARAMS *parameters,
                                  CUcontext context) {
    return graph_add_work(out, graph, dependencies, count,
                          graph_describe_fill(parameters, context));
}

CUresult sim_cuGraphKernelNodeGetParams_v2(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS_v2 *out) {
    REQUIRE(node && node->type == CU_GRAPH_NODE_TYPE_KERNEL && out);
    *out = node->work.launch->description;
    return CUDA_SUCCESS;
}

CUresult sim_cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS_v1 *out) {
    CUDA_KERNEL_NODE_PARAMS_v2 whole;
    REQUIRE(out);
    TRY(sim_cuGraphKernelNodeGetParams_v2(node, &whole));
    memcpy(out, &whole, sizeof *out);
    out->func = whole.func ? whole.func : (CUfunction)whole.kern;
    return CUDA_SUCCESS;
}

CUresult sim_cuGraphMemcpyNodeGetParams(CUgraphNode node, CUDA_MEMCPY3D *out) {
    REQUIRE(node && node->type == CU_GRAPH_NODE_TYPE_MEMCPY && out);
    *out = copy_to_parameters(&node->work);
    return CUDA_SUCCESS;
}

CUresult sim_cuGraphMemsetNodeGetParams(CUgraphNode node, CUDA_MEMSET_NODE_PARAMS *out) {
    REQUIRE(node && node->type == CU_GRAPH_NODE_TYPE_MEMSET && out);
    *out = fill_to_parameters(&node->work);
    return CUDA_SUCCESS;
}
