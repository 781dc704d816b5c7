/* Graphs, as their own parts see them. Nodes run one by one, in the order of their creation. */
#pragma once

#include "tests/sim/driver/sim.h"

/* What an allocation node allocates. Nodes and queued frees each hold a reference. */
struct allocation {
    CUDA_MEM_ALLOC_NODE_PARAMS parameters; /* with the address */
    struct range *range;
    bool spans_range; /* the others in the range reuse this one's addresses */
    int references;

    uint64_t graph_id;
    CUgraphNode own_free; /* valid while that graph is being built */
    bool is_freed_by_another_graph;

    bool is_outstanding; /* launched, and not yet passed to a free */
    struct cache *cache; /* whose memory it occupies, until the free has run */
    uint64_t launches;
    struct allocation *prev, *next;
};

struct CUgraphNode_st {
    CUgraphNodeType type;
    uint64_t id, original_id; /* the second is of the node that this one is a copy of */
    struct work work;
    struct host_share {
        size_t to, from;
    } host_share;                  /* a copy's host-backed bytes, when its work was set */
    struct allocation *allocation; /* allocation and free nodes */
    CUgraph graph, child;

    /* What is known of the order between nodes, which decides whether addresses can be reused. */
    CUgraphNode *dependencies;
    size_t dependency_count;
    uint64_t capturing_stream_id;
    bool precedes_new_node;
    struct CUgraphNode_st *prev, *next;
};

struct CUgraph_st {
    uint64_t id;
    CUgraphNode nodes;
    CUgraphNode parent;
    int references; /* executables and their launches share a copy */
};

struct CUgraphExec_st {
    CUgraph graph;
    uint64_t original_id;
    bool frees_on_launch;
    struct CUgraphExec_st *prev, *next;
};

/* graph.c */

CUresult graph_add_node(CUgraph graph, CUgraphNodeType type, const CUgraphNode *dependencies,
                        size_t count, CUgraphNode *node);
void graph_set_work(CUgraphNode node, struct work work);
/* The node after this one in `root`, entering child graphs. */
CUgraphNode graph_walk(CUgraph root, CUgraphNode node);
bool graph_has_memory_nodes(CUgraph graph);
CUgraph graph_copy(CUgraph graph);
void graph_release(CUgraph graph);

#define FOR_EACH_NODE(root, node)                                                                  \
    for (CUgraphNode node = (root)->nodes; node; node = graph_walk(root, node))

/* graph_work.c */

/* The older calls' parameters in the general form. NULL gives a description that is refused. */
CUgraphNodeParams graph_describe_kernel(const void *parameters, size_t size);
CUgraphNodeParams graph_describe_copy(const CUDA_MEMCPY3D *parameters, CUcontext context);
CUgraphNodeParams graph_describe_fill(const CUDA_MEMSET_NODE_PARAMS *parameters, CUcontext context);
/* The caller must release `work->launch`. */
CUresult graph_make_work(const CUgraphNodeParams *description, struct work *work);
CUresult graph_add_work(CUgraphNode *out, CUgraph graph, const CUgraphNode *dependencies,
                        size_t count, CUgraphNodeParams description);

/* graph_exec.c, graph_remap.c */

CUresult graph_exec_check(CUgraphExec handle);
/* A graph with memory nodes can have only one executable at a time. */
bool graph_is_taken_by_another(CUgraph graph, CUgraphExec asker);
void graph_remap_note(CUgraphNode node);
CUresult graph_remap_check(CUgraph graph);

/* graph_allocation.c */

void allocation_release(struct allocation *allocation);

/* graph_memory.c */

/* Finds physical memory for a launch or an upload of `graph` in `stream`. */
CUresult graph_memory_reserve(CUgraph graph, CUstream stream);
void graph_memory_occupy(struct allocation *allocation, CUstream stream);
/* In stream order, or at once if `stream` is NULL. */
void graph_memory_vacate(struct allocation *allocation, CUstream stream);
/* Keeps the stream's memory from a trim until what it has queued so far has run. */
void graph_memory_note_queued(CUstream stream);
