/* Allocation and free nodes, and their addresses. An address is fixed when its node is made, and is
 * reused in the same graph by nodes that come after its free. It can be used for as long as
 * anything refers to the node: use outside the allocation's lifetime does not fault here. */
#include "tests/sim/driver/graph.h"

enum {
    ALIGNMENT = 512
};

struct range {
    struct region *region;
    int references;
};

static struct allocation *allocations; /* newest first */

void allocation_release(struct allocation *allocation) {
    if (--allocation->references > 0)
        return;
    if (--allocation->range->references == 0) {
        region_destroy(allocation->range->region);
        free(allocation->range);
    }
    DL_DELETE(allocations, allocation);
    free(allocation);
}

/* Only the newest allocation at an address can be unfreed. */
static struct allocation *newest_at(CUdeviceptr address) {
    struct allocation *allocation;
    DL_SEARCH_SCALAR(allocations, allocation, parameters.dptr, address);
    return allocation;
}

static void mark_predecessors_of(CUgraphNode newest) {
    uint64_t stream_id = newest->capturing_stream_id;
    for (CUgraphNode node = newest->graph->nodes; node; node = node->next)
        node->precedes_new_node =
            node == newest || (stream_id != 0 && node->capturing_stream_id == stream_id);
    for (CUgraphNode node = newest; node != newest->graph->nodes; node = node->prev)
        for (size_t i = 0; node->precedes_new_node && i < node->dependency_count; i++)
            node->dependencies[i]->precedes_new_node = true;
}

/* The lowest address in the range that is above everything which may still be allocated there. */
static CUdeviceptr first_idle_address(CUgraph graph, const struct range *range) {
    CUdeviceptr address = range->region->base;
    for (CUgraphNode node = graph->nodes; node; node = node->next) {
        const struct allocation *other = node->allocation;
        if (!other || other->range != range ||
            (other->own_free && other->own_free->precedes_new_node))
            continue;
        CUdeviceptr end = round_up(other->parameters.dptr + other->parameters.bytesize, ALIGNMENT);
        address = end > address ? end : address;
    }
    return address;
}

static bool reuse_addresses(CUgraphNode newest, struct allocation *allocation) {
    mark_predecessors_of(newest);
    for (CUgraphNode node = newest->graph->nodes; node != newest; node = node->next) {
        if (node->type != CU_GRAPH_NODE_TYPE_MEM_ALLOC || !node->allocation->spans_range)
            continue;
        const struct region *region = node->allocation->range->region;
        CUdeviceptr address = first_idle_address(newest->graph, node->allocation->range);
        if (region->backing->device == allocation->parameters.poolProps.location.id &&
            address + allocation->parameters.bytesize <= region->base + region->size) {
            allocation->range = node->allocation->range;
            allocation->parameters.dptr = address;
            return true;
        }
    }
    return false;
}

static void take_new_addresses(struct allocation *allocation) {
    size_t size = allocation->parameters.bytesize;
    struct region *region = region_create(REGION_GRAPH, size, ALIGNMENT);
    if (!region)
        die("graphs have used up the address space");
    region->backing = backing_create(allocation->parameters.poolProps.location.id, size, 0);
    allocation->range = new_object(sizeof *allocation->range);
    allocation->range->region = region;
    allocation->spans_range = true;
    allocation->parameters.dptr = region->base;
}

static CUresult add_allocation(CUgraphNode *out, CUgraph graph, const CUgraphNode *dependencies,
                               size_t count, CUDA_MEM_ALLOC_NODE_PARAMS *parameters,
                               uint64_t capturing_stream_id) {
    REQUIRE(graph && !graph->parent && parameters && parameters->bytesize > 0);
    REQUIRE(parameters->poolProps.allocType == CU_MEM_ALLOCATION_TYPE_PINNED);
    REQUIRE(parameters->poolProps.location.type == CU_MEM_LOCATION_TYPE_DEVICE);
    TRY(device_check(parameters->poolProps.location.id));
    if (parameters->bytesize > 2 * device_capacity())
        return CUDA_ERROR_OUT_OF_MEMORY; /* of addresses */
    TRY(graph_add_node(graph, CU_GRAPH_NODE_TYPE_MEM_ALLOC, dependencies, count, out));
    (*out)->capturing_stream_id = capturing_stream_id;

    struct allocation *allocation = new_object(sizeof *allocation);
    allocation->parameters.poolProps = parameters->poolProps;
    allocation->parameters.bytesize = parameters->bytesize;
    allocation->references = 1;
    allocation->graph_id = graph->id;
    if (!reuse_addresses(*out, allocation))
        take_new_addresses(allocation);
    allocation->range->references++;
    DL_PREPEND(allocations, allocation);
    (*out)->allocation = allocation;
    parameters->dptr = allocation->parameters.dptr;
    return CUDA_SUCCESS;
}

CUresult sim_cuGraphAddMemAllocNode(CUgraphNode *out, CUgraph graph,
                                    const CUgraphNode *dependencies, size_t count,
                                    CUDA_MEM_ALLOC_NODE_PARAMS *parameters) {
    return add_allocation(out, graph, dependencies, count, parameters, 0);
}

CUresult sim_cuGraphAddMemFreeNode(CUgraphNode *out, CUgraph graph, const CUgraphNode *dependencies,
                                   size_t count, CUdeviceptr address) {
    struct allocation *allocation = newest_at(address);
    REQUIRE(graph && !graph->parent && allocation && !allocation->own_free);
    bool is_own = allocation->graph_id == graph->id;
    REQUIRE(!is_own || !allocation->is_freed_by_another_graph);
    for (CUgraphNode node = graph->nodes; node; node = node->next)
        REQUIRE(node->type != CU_GRAPH_NODE_TYPE_MEM_FREE || node->allocation != allocation);
    TRY(graph_add_node(graph, CU_GRAPH_NODE_TYPE_MEM_FREE, dependencies, count, out));
    (*out)->allocation = allocation;
    allocation->references++;
    allocation->own_free = is_own ? *out : NULL;
    allocation->is_freed_by_another_graph = !is_own;
    return CUDA_SUCCESS;
}

CUresult sim_cuGraphMemAllocNodeGetParams(CUgraphNode node, CUDA_MEM_ALLOC_NODE_PARAMS *out) {
    REQUIRE(node && node->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC && out);
    *out = node->allocation->parameters;
    return CUDA_SUCCESS;
}

CUresult sim_cuGraphMemFreeNodeGetParams(CUgraphNode node, CUdeviceptr *out) {
    REQUIRE(node && node->type == CU_GRAPH_NODE_TYPE_MEM_FREE && out);
    *out = node->allocation->parameters.dptr;
    return CUDA_SUCCESS;
}

CUresult graph_capture_allocation(CUstream stream, const CUmemPoolProps *properties, size_t size,
                                  CUdeviceptr *out) {
    if (stream->capture->is_ruined)
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    CUgraphNode node;
    CUDA_MEM_ALLOC_NODE_PARAMS parameters = {*properties, .bytesize = size};
    TRY(add_allocation(&node, stream->capture->graph, NULL, 0, &parameters, stream->id));
    *out = parameters.dptr;
    return CUDA_SUCCESS;
}

static CUresult capture_free(CUstream stream, CUdeviceptr address) {
    if (stream->capture->is_ruined)
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    CUgraphNode node;
    TRY(sim_cuGraphAddMemFreeNode(&node, stream->capture->graph, NULL, 0, address));
    node->capturing_stream_id = stream->id;
    return CUDA_SUCCESS;
}

bool graph_owns(CUdeviceptr address) {
    return newest_at(address) != NULL;
}

CUresult graph_free(CUdeviceptr address, CUstream stream) {
    if (stream && stream->capture)
        return capture_free(stream, address);
    struct allocation *allocation = newest_at(address);
    REQUIRE(allocation->is_outstanding);
    TRY(stream ? capture_allows_use_of(stream) : capture_allows_unsafe_call());
    graph_memory_vacate(allocation, stream);
    return CUDA_SUCCESS;
}
