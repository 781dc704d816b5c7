/* Executable graphs: a copy of a graph, whose work is queued again at each launch. */
#include "tests/sim/driver/graph.h"

static CUgraphExec executables;
static struct recycler recycler;

CUresult graph_exec_check(CUgraphExec handle) {
    CUgraphExec executable = executables;
    while (executable && executable != handle)
        executable = executable->next;
    REQUIRE(executable);
    return CUDA_SUCCESS;
}

bool graph_is_taken_by_another(CUgraph graph, CUgraphExec asker) {
    CUgraphExec executable;
    DL_SEARCH_SCALAR(executables, executable, original_id, graph->id);
    return executable && executable != asker && graph_has_memory_nodes(graph);
}

static CUresult instantiate(CUgraphExec *out, CUgraph graph, unsigned long long flags) {
    TRY(context_check());
    REQUIRE(out && graph && !graph->parent);
    if (graph_is_taken_by_another(graph, NULL))
        return CUDA_ERROR_NOT_SUPPORTED;
    CUgraphExec executable = *out = recycler_take(&recycler, sizeof *executable);
    *executable = (struct CUgraphExec_st){graph_copy(graph), graph->id,
                                          flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH};
    DL_PREPEND(executables, executable);
    return CUDA_SUCCESS;
}

CUresult sim_cuGraphInstantiateWithFlags(CUgraphExec *out, CUgraph graph,
                                         unsigned long long flags) {
    REQUIRE(!(flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD));
    return instantiate(out, graph, flags);
}

CUresult sim_cuGraphInstantiate_v2(CUgraphExec *out, CUgraph graph, CUgraphNode *error_node,
                                   char *log, size_t log_size) {
    if (error_node)
        *error_node = NULL;
    if (log && log_size > 0)
        *log = '\0';
    return instantiate(out, graph, 0);
}

CUresult sim_cuGraphInstantiateWithParams(CUgraphExec *out, CUgraph graph,
                                          CUDA_GRAPH_INSTANTIATE_PARAMS *parameters) {
    REQUIRE(out && parameters);
    CUgraphExec executable;
    parameters->hErrNode_out = NULL;
    parameters->result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
    TRY(instantiate(&executable, graph, parameters->flags));
    CUresult result = parameters->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD
                          ? sim_cuGraphUpload(executable, parameters->hUploadStream)
                          : CUDA_SUCCESS;
    if (result != CUDA_SUCCESS) {
        sim_cuGraphExecDestroy(executable);
        return result;
    }
    parameters->result_out = CUDA_GRAPH_INSTANTIATE_SUCCESS;
    *out = executable;
    return CUDA_SUCCESS;
}

/* Its unfreed allocations live on. */
CUresult sim_cuGraphExecDestroy(CUgraphExec executable) {
    TRY(graph_exec_check(executable));
    graph_release(executable->graph);
    DL_DELETE(executables, executable);
    recycler_give(&recycler, executable);
    return CUDA_SUCCESS;
}

CUresult sim_cuGraphUpload(CUgraphExec executable, CUstream stream) {
    TRY(stream_resolve(stream, &stream));
    TRY(graph_exec_check(executable));
    TRY(capture_allows_use_of(stream));
    return graph_memory_reserve(executable->graph, stream);
}

static bool allocates(CUgraph graph, const struct allocation *allocation) {
    FOR_EACH_NODE(graph, node) {
        if (node->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC && node->allocation == allocation)
            return true;
    }
    return false;
}

static CUresult prepare_memory(CUgraphExec executable, CUstream stream) {
    TRY(capture_allows_use_of(stream));
    FOR_EACH_NODE(executable->graph, node) {
        if (node->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC)
            REQUIRE(!node->allocation->is_outstanding || executable->frees_on_launch);
        if (node->type == CU_GRAPH_NODE_TYPE_MEM_FREE)
            REQUIRE(node->allocation->is_outstanding ||
                    allocates(executable->graph, node->allocation));
    }
    return graph_memory_reserve(executable->graph, stream);
}

static bool run_release(const struct work *work) {
    graph_release(work->object);
    return true;
}

CUresult sim_cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    TRY(stream_resolve(stream, &stream));
    TRY(graph_exec_check(executable));
    CUgraph graph = executable->graph;
    TRY(graph_remap_check(graph));
    bool has_memory = graph_has_memory_nodes(graph);
    if (has_memory)
        TRY(prepare_memory(executable, stream));
    FOR_EACH_NODE(graph, node) {
        if (!node->allocation)
            TRY(queue_submit(stream, node->work));
        else if (node->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC)
            graph_memory_occupy(node->allocation, stream);
        else if (node->allocation->is_outstanding)
            graph_memory_vacate(node->allocation, stream);
    }
    if (has_memory) { /* the addresses must outlast the work, whatever is destroyed meanwhile */
        graph->references++;
        queue_submit(stream, (struct work){.run = run_release, .object = graph});
        graph_memory_note_queued(stream);
    }
    return CUDA_SUCCESS;
}
