/* Iterates over every node of a graph and of its child graphs. */
#include <stdint.h>
#include <stdlib.h>

#include "base/array.h"
#include "shim/backends/cuda/driver/api.h"
#include "shim/backends/cuda/driver/driver.h"

struct child {
    CUgraph graph;
    CUgraphNode outermost;
};

struct walk {
    CUresult (*visit)(void *, struct graph_node);
    void *argument;
    struct child *children; /* still to be visited */
    size_t child_count, child_capacity;
};

static CUresult add_child(struct walk *walk, struct graph_node node) {
    struct child *children =
        array_with_room(walk->children, sizeof *children, walk->child_count, &walk->child_capacity);
    if (!children)
        return CUDA_ERROR_OUT_OF_MEMORY;
    walk->children = children;
    struct child *child = &children[walk->child_count++];
    *child = (struct child){.outermost = node.outermost};
    return DRIVER_CALL(cuGraphChildGraphNodeGetGraph, node.handle, &child->graph);
}

static CUresult visit_node(struct walk *walk, CUgraphNode handle, CUgraphNode outermost) {
    struct graph_node node = {handle, CU_GRAPH_NODE_TYPE_EMPTY, outermost ? outermost : handle};
    RETURN_IF_FAILED(DRIVER_CALL(cuGraphNodeGetType, handle, &node.type));
    return node.type == CU_GRAPH_NODE_TYPE_GRAPH ? add_child(walk, node)
                                                 : walk->visit(walk->argument, node);
}

static CUresult visit_graph(struct walk *walk, struct child child) {
    size_t count = 0;
    RETURN_IF_FAILED(DRIVER_CALL(cuGraphGetNodes, child.graph, NULL, &count));
    if (count == 0)
        return CUDA_SUCCESS;
    CUgraphNode *nodes = calloc(count, sizeof(CUgraphNode));
    if (!nodes)
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = DRIVER_CALL(cuGraphGetNodes, child.graph, nodes, &count);
    for (size_t i = 0; result == CUDA_SUCCESS && i < count; i++)
        result = visit_node(walk, nodes[i], child.outermost);
    free(nodes);
    return result;
}

CUresult graph_walk(CUgraph graph, CUresult (*visit)(void *, struct graph_node), void *argument) {
    struct walk walk = {visit, argument};
    CUresult result = visit_graph(&walk, (struct child){graph});
    while (result == CUDA_SUCCESS && walk.child_count > 0)
        result = visit_graph(&walk, walk.children[--walk.child_count]);
    free(walk.children);
    return result;
}
