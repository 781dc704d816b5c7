/* NVIDIA does not say whether a copy node fixes the kind of its memory when it is instantiated.
 * With CUDASIM_GRAPHS_FOLLOW_REMAP=0 it does. */
#include "tests/sim/driver/copy.h"
#include "tests/sim/driver/graph.h"

static size_t host_backed_bytes(CUdeviceptr start, size_t size) {
    size_t total = 0;
    for (CUdeviceptr address = start, next; address < start + size; address = next) {
        const struct region *part = region_backed_at(address);
        if (!part || part->kind != REGION_MAPPING)
            break;
        next = smaller(part->base + part->size, start + size);
        total += part->backing->device == ON_HOST ? next - address : 0;
    }
    return total;
}

static struct host_share host_share_of(const struct work *copy) {
    struct work reversed = *copy;
    reversed.shape.from_pitch = copy->shape.to_pitch;
    reversed.shape.from_layer_pitch = copy->shape.to_layer_pitch;
    return (struct host_share){host_backed_bytes(copy->to, transfer_source_extent(&reversed)),
                               host_backed_bytes(copy->from, transfer_source_extent(copy))};
}

void graph_remap_note(CUgraphNode node) {
    if (node->type == CU_GRAPH_NODE_TYPE_MEMCPY)
        node->host_share = host_share_of(&node->work);
}

CUresult graph_remap_check(CUgraph graph) {
    if (option("CUDASIM_GRAPHS_FOLLOW_REMAP", true))
        return CUDA_SUCCESS;
    FOR_EACH_NODE(graph, node) {
        if (node->type != CU_GRAPH_NODE_TYPE_MEMCPY)
            continue;
        struct host_share now = host_share_of(&node->work);
        REQUIRE(now.to == node->host_share.to && now.from == node->host_share.from);
    }
    return CUDA_SUCCESS;
}
