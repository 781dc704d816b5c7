#include "shim/cuda/graph_needs.h"

#include <stdlib.h>

#include "policy/ranges.h"
#include "shim/cuda/backend.h"
#include "shim/cuda/devices.h"
#include "shim/cuda/driver.h"
#include "shim/cuda/graph_walk.h"

static CUresult visit_allocation(struct graph_needs *needs, CUgraphNode node) {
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
    if (!ranges_add(&needs->results, range, &new_bytes))
        return CUDA_ERROR_OUT_OF_MEMORY;
    needs->any = true;
    needs->bytes[device] += new_bytes;
    return CUDA_SUCCESS;
}

static CUresult visit_free(struct graph_needs *needs, CUgraphNode node) {
    CUdeviceptr address = 0;
    RETURN_IF_FAILED(DRIVER_CALL(cuGraphMemFreeNodeGetParams, node, &address));
    needs->any = true;
    return ranges_add(&needs->foreign_frees, (struct range){address, address + 1}, &(uint64_t){0})
               ? CUDA_SUCCESS
               : CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult visit(void *needs, struct graph_node node) {
    if (node.type == CU_GRAPH_NODE_TYPE_MEM_ALLOC)
        return visit_allocation(needs, node.handle);
    return node.type == CU_GRAPH_NODE_TYPE_MEM_FREE ? visit_free(needs, node.handle) : CUDA_SUCCESS;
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
    CUresult result = graph_walk(graph, visit, needs);
    pair_off(needs);
    return result;
}

void graph_needs_end(struct graph_needs *needs) {
    free(needs->results.sorted);
    free(needs->foreign_frees.sorted);
}
