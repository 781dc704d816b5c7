#include "shim/cuda/graph_needs.h"

#include "policy/array.h"
#include "policy/ranges.h"
#include "shim/cuda/backend.h"
#include "shim/cuda/devices.h"
#include "shim/cuda/driver.h"

struct survey {
    struct graph_needs *needs;
    CUgraph *children; /* still to be visited */
    size_t child_count, child_capacity;
};

static CUresult visit_allocation(struct survey *survey, CUgraphNode node) {
    CUDA_MEM_ALLOC_NODE_PARAMS allocation = {0};
    int device = ANY_DEVICE;
    RETURN_IF_FAILED(DRIVER_CALL(cuGraphMemAllocNodeGetParams, node, &allocation));
    RETURN_IF_FAILED(devices_of_location(allocation.poolProps.location, &device));
    if (!devices_in_range(device))
        return CUDA_SUCCESS;
    struct range range = {allocation.dptr,
                          allocation.dptr + backend_footprint(allocation.bytesize)};
    /* Allocations whose lives do not overlap are given the same addresses, and the same memory. */
    uint64_t new_bytes = 0;
    if (!ranges_add(&survey->needs->results, range, &new_bytes))
        return CUDA_ERROR_OUT_OF_MEMORY;
    survey->needs->any = true;
    survey->needs->bytes[device] += new_bytes;
    return CUDA_SUCCESS;
}

static CUresult visit_free(struct survey *survey, CUgraphNode node) {
    CUdeviceptr address = 0;
    RETURN_IF_FAILED(DRIVER_CALL(cuGraphMemFreeNodeGetParams, node, &address));
    survey->needs->any = true;
    return ranges_add(&survey->needs->foreign_frees, (struct range){address, address + 1},
                      &(uint64_t){0})
               ? CUDA_SUCCESS
               : CUDA_ERROR_OUT_OF_MEMORY;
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
    if (type == CU_GRAPH_NODE_TYPE_MEM_FREE)
        return visit_free(survey, node);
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

/* Pairs the graph's own frees with their allocations, which leaves both lists true to their names.
 * Where allocations share a start, the largest is taken to be the one that is freed. */
static void pair_off(struct graph_needs *needs) {
    int device_count = 0;
    for (int device = 0; device < MOST_DEVICES; device++) {
        needs->result_bytes += needs->bytes[device];
        device_count += needs->bytes[device] > 0;
    }
    for (size_t i = needs->foreign_frees.count; i-- > 0;) {
        struct range node = needs->foreign_frees.sorted[i];
        struct range freed = ranges_largest_at(&needs->results, node.start);
        if (freed.start == freed.end)
            continue;
        needs->result_bytes -= ranges_remove(&needs->results, freed);
        ranges_remove(&needs->foreign_frees, node);
    }
    if (device_count > 1)
        needs->result_bytes = 0;
}

CUresult graph_needs_of(CUgraph graph, struct graph_needs *needs) {
    *needs = (struct graph_needs){0};
    struct survey survey = {needs};
    CUresult result = visit_graph(&survey, graph);
    while (result == CUDA_SUCCESS && survey.child_count > 0)
        result = visit_graph(&survey, survey.children[--survey.child_count]);
    pair_off(needs);
    free(survey.children);
    return result;
}

void graph_needs_end(struct graph_needs *needs) {
    free(needs->results.sorted);
    free(needs->foreign_frees.sorted);
}
