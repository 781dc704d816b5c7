#include "shim/cuda/graph_needs.h"

#include "policy/array.h"
#include "policy/ranges.h"
#include "shim/cuda/backend.h"
#include "shim/cuda/devices.h"
#include "shim/cuda/driver.h"

struct survey {
    struct graph_needs *needs;
    /* Allocations whose lives do not overlap are given the same addresses, and the same memory. */
    struct ranges addresses;
    CUgraph *children; /* still to be visited */
    size_t child_count, child_capacity;
};

static CUresult visit_allocation(struct survey *survey, CUgraphNode node) {
    CUDA_MEM_ALLOC_NODE_PARAMS allocation = {0};
    int device = ANY_DEVICE;
    RETURN_IF_FAILED(DRIVER_CALL(cuGraphMemAllocNodeGetParams, node, &allocation));
    RETURN_IF_FAILED(devices_of_location(allocation.poolProps.location, &device));
    if (device == ANY_DEVICE || device >= MOST_DEVICES)
        return CUDA_SUCCESS;
    struct range range = {allocation.dptr,
                          allocation.dptr + backend_footprint(allocation.bytesize)};
    uint64_t new_bytes = 0;
    if (!ranges_add(&survey->addresses, range, &new_bytes))
        return CUDA_ERROR_OUT_OF_MEMORY;
    survey->needs->any = true;
    survey->needs->bytes[device] += new_bytes;
    return CUDA_SUCCESS;
}

static CUresult visit_child(struct survey *survey, CUgraphNode node) {
    CUgraph *children = array_with_room(survey->children, sizeof(CUgraph), survey->child_count,
                                        &survey->child_capacity);
    if (!children)
        return CUDA_ERROR_OUT_OF_MEMORY;
    survey->children = children;
    return DRIVER_CALL(cuGraphChildGraphNodeGetGraph, node, &children[survey->child_count++]);
}

static CUresult visit_node(struct survey *survey, CUgraphNode node) {
    CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
    RETURN_IF_FAILED(DRIVER_CALL(cuGraphNodeGetType, node, &type));
    if (type == CU_GRAPH_NODE_TYPE_MEM_ALLOC)
        return visit_allocation(survey, node);
    return type == CU_GRAPH_NODE_TYPE_GRAPH ? visit_child(survey, node) : CUDA_SUCCESS;
}

static CUresult visit_graph(struct survey *survey, CUgraph graph) {
    size_t count = 0;
    RETURN_IF_FAILED(DRIVER_CALL(cuGraphGetNodes, graph, NULL, &count));
    if (count == 0)
        return CUDA_SUCCESS;
    CUgraphNode *nodes = calloc(count, sizeof(CUgraphNode));
    if (!nodes)
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = DRIVER_CALL(cuGraphGetNodes, graph, nodes, &count);
    for (size_t i = 0; result == CUDA_SUCCESS && i < count; i++)
        result = visit_node(survey, nodes[i]);
    free(nodes);
    return result;
}

CUresult graph_needs_of(CUgraph graph, struct graph_needs *needs) {
    *needs = (struct graph_needs){0};
    struct survey survey = {needs};
    CUresult result = visit_graph(&survey, graph);
    while (result == CUDA_SUCCESS && survey.child_count > 0)
        result = visit_graph(&survey, survey.children[--survey.child_count]);
    free(survey.children);
    free(survey.addresses.sorted);
    for (int device = 0; device < MOST_DEVICES; device++)
        needs->bytes[device] = units_round_up(needs->bytes[device], POOL_STEP);
    return result;
}
