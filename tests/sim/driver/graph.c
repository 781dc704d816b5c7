/* Building, reading and copying graphs. */
#include "tests/sim/driver/graph.h"

#include "tests/sim/driver/copy.h"

static struct recycler graphs;

CUgraph graph_create(void) {
    static uint64_t last_id;
    CUgraph graph = recycler_take(&graphs, sizeof *graph);
    *graph = (struct CUgraph_st){++last_id, .references = 1};
    return graph;
}

static CUgraphNode append(CUgraph graph, CUgraphNodeType type) {
    static uint64_t last_id;
    CUgraphNode node = new_object(sizeof *node);
    *node = (struct CUgraphNode_st){type, .id = ++last_id, .graph = graph};
    DL_APPEND(graph->nodes, node);
    return node;
}

static void adopt(CUgraphNode node, CUgraph child) {
    node->child = child;
    child->parent = node;
}

CUresult graph_add_node(CUgraph graph, CUgraphNodeType type, const CUgraphNode *dependencies,
                        size_t count, CUgraphNode *node) {
    REQUIRE(graph && node && (dependencies || count == 0));
    for (size_t i = 0; i < count; i++)
        REQUIRE(dependencies[i] && dependencies[i]->graph == graph);
    CUgraphNode *copy = count > 0 ? new_object(count * sizeof(CUgraphNode)) : NULL;
    for (size_t i = 0; i < count; i++)
        copy[i] = dependencies[i];
    *node = append(graph, type); /* last, since `node` may point into `dependencies` */
    (*node)->dependencies = copy;
    (*node)->dependency_count = count;
    return CUDA_SUCCESS;
}

static CUgraphNodeType type_of(const struct work *work) {
    return work->launch         ? CU_GRAPH_NODE_TYPE_KERNEL
           : work->advance      ? CU_GRAPH_NODE_TYPE_BATCH_MEM_OP
           : work_is_fill(work) ? CU_GRAPH_NODE_TYPE_MEMSET
           : work_is_copy(work) ? CU_GRAPH_NODE_TYPE_MEMCPY
                                : CU_GRAPH_NODE_TYPE_EMPTY;
}

void graph_set_work(CUgraphNode node, struct work work) {
    launch_retain(work.launch);
    launch_release(node->work.launch);
    node->work = work;
    graph_remap_note(node);
}

/* Recording an event only orders nodes, and adds none. */
void graph_append(CUgraph graph, struct work work) {
    if (work.run || work.advance || work.launch || work.after.sequence > 0)
        graph_set_work(append(graph, type_of(&work)), work);
}

CUgraphNode graph_walk(CUgraph root, CUgraphNode node) {
    if (node->child && node->child->nodes)
        return node->child->nodes;
    while (!node->next && node->graph != root)
        node = node->graph->parent;
    return node->next;
}

bool graph_has_memory_nodes(CUgraph graph) {
    FOR_EACH_NODE(graph, node) {
        if (node->allocation)
            return true;
    }
    return false;
}

CUgraph graph_copy(CUgraph graph) {
    CUgraph copy = graph_create(), from = graph, to = copy;
    FOR_EACH_NODE(graph, node) {
        for (; from != node->graph && to->parent; from = from->parent->graph)
            to = to->parent->graph;
        CUgraphNode twin = append(to, node->type);
        twin->original_id = node->id;
        graph_set_work(twin, node->work);
        twin->allocation = node->allocation;
        if (twin->allocation)
            twin->allocation->references++;
        if (node->child) {
            adopt(twin, graph_create());
            from = node->child;
            to = twin->child;
        }
    }
    return copy;
}

void graph_release(CUgraph graph) {
    if (--graph->references > 0)
        return;
    while (graph->nodes) {
        CUgraphNode node = graph->nodes;
        DL_DELETE(graph->nodes, node);
        if (node->child) {
            DL_CONCAT(graph->nodes, node->child->nodes);
            recycler_give(&graphs, node->child);
        }
        if (node->allocation)
            allocation_release(node->allocation);
        launch_release(node->work.launch);
        free(node->dependencies);
        free(node);
    }
    recycler_give(&graphs, graph);
}

CUresult sim_cuGraphCreate(CUgraph *out, unsigned flags) {
    REQUIRE(out && flags == 0);
    *out = graph_create();
    return CUDA_SUCCESS;
}

CUresult sim_cuGraphClone(CUgraph *out, CUgraph graph) {
    REQUIRE(out && graph);
    if (graph_has_memory_nodes(graph))
        return CUDA_ERROR_NOT_SUPPORTED;
    *out = graph_copy(graph);
    return CUDA_SUCCESS;
}

CUresult sim_cuGraphDestroy(CUgraph graph) {
    REQUIRE(graph && graph->references > 0 && !graph->parent);
    graph_release(graph);
    return CUDA_SUCCESS;
}

CUresult sim_cuGraphAddEmptyNode(CUgraphNode *out, CUgraph graph, const CUgraphNode *dependencies,
                                 size_t count) {
    return graph_add_node(graph, CU_GRAPH_NODE_TYPE_EMPTY, dependencies, count, out);
}

static CUresult add_child(CUgraphNode *out, CUgraph graph, const CUgraphNode *dependencies,
                          size_t count, CUDA_CHILD_GRAPH_NODE_PARAMS child) {
    bool is_moved = child.ownership == CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE;
    REQUIRE(child.graph && child.graph != graph && !(is_moved && child.graph->parent));
    if (!is_moved && graph_has_memory_nodes(child.graph))
        return CUDA_ERROR_NOT_SUPPORTED;
    TRY(graph_add_node(graph, CU_GRAPH_NODE_TYPE_GRAPH, dependencies, count, out));
    adopt(*out, is_moved ? child.graph : graph_copy(child.graph));
    return CUDA_SUCCESS;
}

CUresult sim_cuGraphAddChildGraphNode(CUgraphNode *out, CUgraph graph,
                                      const CUgraphNode *dependencies, size_t count,
                                      CUgraph child) {
    return add_child(out, graph, dependencies, count, (CUDA_CHILD_GRAPH_NODE_PARAMS){child});
}

CUresult sim_cuGraphAddNode(CUgraphNode *out, CUgraph graph, const CUgraphNode *dependencies,
                            size_t count, CUgraphNodeParams *parameters) {
    REQUIRE(parameters);
    switch (parameters->type) {
    case CU_GRAPH_NODE_TYPE_EMPTY:
        return sim_cuGraphAddEmptyNode(out, graph, dependencies, count);
    case CU_GRAPH_NODE_TYPE_GRAPH:
        return add_child(out, graph, dependencies, count, parameters->graph);
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC: /* the two versions of the parameters have one layout */
        return sim_cuGraphAddMemAllocNode(out, graph, dependencies, count,
                                          (CUDA_MEM_ALLOC_NODE_PARAMS *)&parameters->alloc);
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
        return sim_cuGraphAddMemFreeNode(out, graph, dependencies, count, parameters->free.dptr);
    default:
        return graph_add_work(out, graph, dependencies, count, *parameters);
    }
}

CUresult sim_cuGraphAddNode_v2(CUgraphNode *out, CUgraph graph, const CUgraphNode *dependencies,
                               const CUgraphEdgeData *edges, size_t count,
                               CUgraphNodeParams *parameters) {
    (void)edges;
    return sim_cuGraphAddNode(out, graph, dependencies, count, parameters);
}

CUresult sim_cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
    REQUIRE(graph && count);
    size_t listed = 0;
    for (CUgraphNode node = graph->nodes; node && (!nodes || listed < *count); node = node->next) {
        if (nodes)
            nodes[listed] = node;
        listed++;
    }
    for (size_t i = listed; nodes && i < *count; i++)
        nodes[i] = NULL;
    *count = listed;
    return CUDA_SUCCESS;
}

CUresult sim_cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type) {
    REQUIRE(node && type);
    *type = node->type;
    return CUDA_SUCCESS;
}

CUresult sim_cuGraphChildGraphNodeGetGraph(CUgraphNode node, CUgraph *out) {
    REQUIRE(node && node->child && out);
    *out = node->child;
    return CUDA_SUCCESS;
}
