/* Follows each graph from instantiation to destruction. An executable graph with allocation or free
 * nodes gets a record of the memory that its launch can take, for graph_memory.c to reserve. */
#include <stdatomic.h>
#include <stdlib.h>
#include <utlist.h>

#include "base/ranges.h"
#include "base/units.h"
#include "base/uuid.h"
#include "os/lock.h"
#include "shim/backends/cuda/driver/api.h"
#include "shim/backends/cuda/driver/driver.h"
#include "shim/backends/cuda/hooks.h"
#include "shim/backends/cuda/recency/recency.h"
#include "shim/core/graph_reach.h"
#include "shim/core/own_cache.h"
#include "shim/core/quota.h"
#include "shim/runtime/process.h"

struct graph_record {
    CUgraphExec executable;
    uint64_t stamp;
    struct graph_needs needs;
    struct launch_key last_launch;
    uint64_t held_bytes; /* by the results of that launch that are still allocated */
    struct graph_record *next;
};

/* Guarded by LOCK_BACKEND_RECORDS. */
static struct graph_record *records;
static atomic_bool has_records;

/* What a graph needs. */

static CUresult visit_allocation(struct graph_needs *needs, CUgraphNode node) {
    CUDA_MEM_ALLOC_NODE_PARAMS allocation = {0};
    struct quota *quota = NULL;
    RETURN_IF_FAILED(DRIVER_CALL(cuGraphMemAllocNodeGetParams, node, &allocation));
    RETURN_IF_FAILED(cuda_quota_of_location(allocation.poolProps.location, &quota));
    if (!quota || quota->device == ANY_DEVICE)
        return CUDA_SUCCESS;
    struct range range = {allocation.dptr, allocation.dptr + cuda_footprint(allocation.bytesize)};
    /* Allocations whose lives do not overlap are given the same addresses, and the same memory. */
    uint64_t new_bytes = 0;
    if (!ranges_add(&needs->results, range, &new_bytes))
        return CUDA_ERROR_OUT_OF_MEMORY;
    needs->any = true;
    needs->bytes[quota->device] += new_bytes;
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

/* Removes from both lists each allocation that the graph itself frees. Where allocations share a
 * start, the largest is taken to be the freed one. */
static void pair_off(struct graph_needs *needs) {
    int device_count = 0;
    for (int device = 0; device < MAX_DEVICES; device++) {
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

static void free_needs(struct graph_needs *needs) {
    free(needs->results.sorted);
    free(needs->foreign_frees.sorted);
}

/* Records of executable graphs. */

static struct graph_record *find(CUgraphExec executable) {
    struct graph_record *record;
    LL_SEARCH_SCALAR(records, record, executable, executable);
    return record;
}

static void discard(void *subject) {
    struct graph_record *record = subject;
    if (record)
        free_needs(&record->needs);
    free(record);
}

static void forget(CUgraphExec executable, uint64_t made_before) {
    if (!has_records)
        return;
    lock_take(LOCK_BACKEND_RECORDS);
    struct graph_record *record = find(executable);
    if (record && record->stamp < made_before) {
        LL_DELETE(records, record);
        discard(record);
    }
    lock_release(LOCK_BACKEND_RECORDS);
}

/* Makes the record of a graph, or sets NULL if the graph has no memory nodes. On an error the
 * program's call is not made. */
static CUresult make_record(CUgraph graph, struct graph_record **record) {
    struct graph_needs needs = {0};
    *record = NULL;
    if (!graph)
        return CUDA_SUCCESS; /* the driver refuses it, and says why in the call's own outputs */
    CUresult result = graph_walk(graph, visit, &needs);
    pair_off(&needs);
    if (result == CUDA_SUCCESS && needs.any && !(*record = malloc(sizeof **record)))
        result = CUDA_ERROR_OUT_OF_MEMORY;
    if (*record)
        **record = (struct graph_record){.needs = needs};
    else
        free_needs(&needs);
    return UNLESS_LIMITED(result, CUDA_SUCCESS);
}

struct call graphs_begin_instantiation(CUgraph graph) {
    struct graph_record *record;
    CUresult result = make_record(graph, &record);
    if (result != CUDA_SUCCESS)
        return call_answered(result);
    struct call call = call_takes_memory(NULL, 0);
    call.subject = record;
    call.on_failure = discard;
    return call;
}

void graphs_note_instantiation(const struct call *call, CUgraph graph, CUgraphExec executable) {
    forget(executable, NEVER);
    graph_uses_learn_node(executable, NULL, graph_uses_child(graph));
    graph_reach_note_change(executable, graph);
    own_cache_note_graph_end();
    struct graph_record *record = call->subject;
    if (!record)
        return;
    record->executable = executable;
    record->stamp = stamp_next();
    lock_take(LOCK_BACKEND_RECORDS);
    LL_PREPEND(records, record);
    lock_release(LOCK_BACKEND_RECORDS);
    has_records = true;
}

void graphs_note_node(CUgraphExec executable, CUgraphNode node, CUgraphNodeParams parameters) {
    graph_uses_learn_node(executable, node, parameters);
    graph_reach_note_change(executable, NULL);
}

void graphs_note_destruction(const void *graph, uint64_t stamp) {
    graph_reach_forget(graph, stamp);
    own_cache_note_graph_end();
}

struct instantiation {
    CUgraphExec *out;
    CUgraph graph;
    CUDA_GRAPH_INSTANTIATE_PARAMS *options;
};

static CUresult instantiate(const struct graph_use *use) {
    const struct instantiation *with = use->subject;
    PFN_cuGraphInstantiateWithParams_v12000 real = use->real;
    return THROUGH_SUBMIT_GATE(real(with->out, with->graph, with->options));
}

CUresult graphs_instantiate_with_options(PFN_cuGraphInstantiateWithParams_v12000 real,
                                         CUgraphExec *out, CUgraph graph,
                                         CUDA_GRAPH_INSTANTIATE_PARAMS *options) {
    if (!options)
        return real(out, graph, options);
    /* What the program reads if the call is refused before it reaches the driver. */
    options->hErrNode_out = NULL;
    options->result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
    struct call call = graphs_begin_instantiation(graph);
    struct graph_record *record = call.subject;
    if (record && options->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD) {
        call.result = graph_memory_use(
            &(struct graph_use){instantiate, real, &(struct instantiation){out, graph, options},
                                options->hUploadStream, &record->needs});
        if (call.result != CUDA_SUCCESS)
            discard(record);
    } else {
        while (call_attempt(&call))
            call.result = THROUGH_SUBMIT_GATE(real(out, graph, options));
    }
    if (call.result == CUDA_SUCCESS)
        graphs_note_instantiation(&call, graph, *out);
    return call.result;
}

/* Launching. */

static CUresult launch(const struct graph_use *use) {
    return THROUGH_SUBMIT_GATE(((PFN_cuGraphLaunch_v10000)use->real)(use->subject, use->stream));
}

/* With the lock: a buffer that a launch left allocated is being freed. */
static void note_freed_result(CUdeviceptr address) {
    for (struct graph_record *record = records; record; record = record->next) {
        struct range result = ranges_largest_at(&record->needs.results, address);
        record->held_bytes = sub_sat(record->held_bytes, result.end - result.start);
    }
}

/* Copies the graph's record, or returns false if there is none. The copy's lists must not be read,
 * since the lock is no longer held. */
static bool copy_record(CUgraphExec executable, bool is_launch, struct graph_record *copy) {
    lock_take(LOCK_BACKEND_RECORDS);
    const struct graph_record *record = find(executable);
    if (record)
        *copy = *record;
    for (size_t i = 0; record && is_launch && i < record->needs.foreign_frees.count; i++)
        note_freed_result(record->needs.foreign_frees.sorted[i].start);
    lock_release(LOCK_BACKEND_RECORDS);
    return record != NULL;
}

static void note_launch(CUgraphExec executable, struct launch_key launch_key) {
    lock_take(LOCK_BACKEND_RECORDS);
    struct graph_record *record = find(executable);
    if (record) {
        record->last_launch = launch_key;
        record->held_bytes = record->needs.result_bytes;
    }
    lock_release(LOCK_BACKEND_RECORDS);
}

static CUresult submit(PFN_cuGraphLaunch_v10000 real, CUgraphExec executable, CUstream stream,
                       bool is_launch) {
    struct graph_record record;
    if (!has_records || !copy_record(executable, is_launch, &record)) {
        struct call call = call_of(CALL_SUBMITS_WORK, NULL, 0);
        while (call_attempt(&call))
            call.result = real(executable, stream);
        return call.result;
    }
    struct graph_use use = {launch, real,          executable,
                            stream, &record.needs, graph_memory_launch_key(record.stamp, stream)};
    if (graph_memory_is_same(record.last_launch, use.launch_key))
        use.held_bytes = record.held_bytes;
    CUresult result = graph_memory_use(&use);
    if (is_launch && result == CUDA_SUCCESS)
        note_launch(executable, use.launch_key);
    return result;
}

CUresult graphs_launch(PFN_cuGraphLaunch_v10000 real, CUgraphExec executable, CUstream stream) {
    RETURN_IF_FAILED(submit(real, executable, stream, true));
    graph_uses_replay(uses_begin(), executable);
    return CUDA_SUCCESS;
}

CUresult graphs_upload(PFN_cuGraphUpload_v11010 real, CUgraphExec executable, CUstream stream) {
    return submit(real, executable, stream, false);
}

void graphs_note_free(CUdeviceptr address) {
    if (!has_records)
        return;
    lock_take(LOCK_BACKEND_RECORDS);
    note_freed_result(address);
    lock_release(LOCK_BACKEND_RECORDS);
}

CUresult graphs_destroy(PFN_cuGraphExecDestroy_v10000 real, CUgraphExec executable) {
    uint64_t stamp = stamp_next();
    graph_uses_forget(executable);
    RETURN_IF_FAILED(real(executable));
    forget(executable, stamp);
    graphs_note_destruction(executable, stamp);
    return CUDA_SUCCESS;
}
