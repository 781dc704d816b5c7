/* A graph's launch shows no arguments. So the addresses in its nodes are listed when it is
 * instantiated or changed, and count as used whenever it is launched. */
#include <stdlib.h>

#include "base/array.h"
#include "base/table.h"
#include "os/lock.h"
#include "shim/backends/cuda/driver/api.h"
#include "shim/backends/cuda/driver/driver.h"
#include "shim/backends/cuda/recency/recency.h"

struct list {
    struct entry {
        CUgraphNode node; /* of the outermost graph */
        uint64_t address;
    } * entries;
    size_t count, capacity;
};

struct record {
    struct table_entry entry; /* the key is the executable graph */
    struct list list;
};

/* Guarded by LOCK_BACKEND_RECORDS. */
static struct table records;

/* With no host memory the entry is dropped, and its block looks colder than it is. */
static void append(struct list *list, struct entry entry) {
    struct entry *entries =
        array_with_room(list->entries, sizeof entry, list->count, &list->capacity);
    if (!entries)
        return;
    list->entries = entries;
    entries[list->count++] = entry;
}

static void take(const struct uses *uses, uint64_t address) {
    append(uses->list, (struct entry){uses->node, address});
}

/* Reading nodes. */

CUgraphNodeParams graph_uses_kernel(CUfunction function, CUkernel kernel, void **parameters,
                                    void **extra) {
    return (CUgraphNodeParams){
        CU_GRAPH_NODE_TYPE_KERNEL,
        .kernel = {function, .kernelParams = parameters, .extra = extra, .kern = kernel}};
}

CUgraphNodeParams graph_uses_copy(const CUDA_MEMCPY3D *copy) {
    return (CUgraphNodeParams){CU_GRAPH_NODE_TYPE_MEMCPY, .memcpy.copyParams = *copy};
}

CUgraphNodeParams graph_uses_fill(CUdeviceptr address) {
    return (CUgraphNodeParams){CU_GRAPH_NODE_TYPE_MEMSET, .memset.dst = address};
}

CUgraphNodeParams graph_uses_child(CUgraph graph) {
    return (CUgraphNodeParams){CU_GRAPH_NODE_TYPE_GRAPH, .graph.graph = graph};
}

static void uses_of_parameters(const struct uses *uses, const CUgraphNodeParams *parameters) {
    const CUDA_KERNEL_NODE_PARAMS_v3 *launch = &parameters->kernel;
    if (parameters->type == CU_GRAPH_NODE_TYPE_KERNEL)
        uses_of_launch(uses, launch->func ? (void *)launch->func : launch->kern,
                       launch->kernelParams, launch->extra);
    else if (parameters->type == CU_GRAPH_NODE_TYPE_MEMCPY)
        USES_OF_SHAPED_COPY(uses, &parameters->memcpy.copyParams);
    else if (parameters->type == CU_GRAPH_NODE_TYPE_MEMSET)
        uses_of_address(uses, parameters->memset.dst);
}

static CUgraphNodeParams parameters_of(CUgraphNode node, CUgraphNodeType type) {
    CUDA_KERNEL_NODE_PARAMS_v2 launch = {0};
    CUDA_MEMCPY3D copy = {0};
    CUDA_MEMSET_NODE_PARAMS fill = {0};
    if (type == CU_GRAPH_NODE_TYPE_KERNEL &&
        DRIVER_CALL(cuGraphKernelNodeGetParams_v2, node, &launch) == CUDA_SUCCESS)
        return graph_uses_kernel(launch.func, launch.kern, launch.kernelParams, launch.extra);
    if (type == CU_GRAPH_NODE_TYPE_MEMCPY &&
        DRIVER_CALL(cuGraphMemcpyNodeGetParams, node, &copy) == CUDA_SUCCESS)
        return graph_uses_copy(&copy);
    if (type == CU_GRAPH_NODE_TYPE_MEMSET &&
        DRIVER_CALL(cuGraphMemsetNodeGetParams, node, &fill) == CUDA_SUCCESS)
        return graph_uses_fill(fill.dst);
    return (CUgraphNodeParams){CU_GRAPH_NODE_TYPE_EMPTY};
}

static CUresult visit(void *argument, struct graph_node node) {
    struct uses uses = *(const struct uses *)argument;
    if (!uses.node)
        uses.node = node.outermost;
    CUgraphNodeParams parameters = parameters_of(node.handle, node.type);
    uses_of_parameters(&uses, &parameters);
    return CUDA_SUCCESS;
}

/* The records. */

/* Replaces the entries of one node with `fresh`, or all entries if `node` is NULL. */
static void replace(CUgraphExec executable, CUgraphNode node, struct list fresh) {
    lock_take(LOCK_BACKEND_RECORDS);
    struct record *record = table_find(&records, (uintptr_t)executable);
    if (!record && (record = table_add(&records, (uintptr_t)executable, sizeof *record)))
        record->list = (struct list){0};
    if (record) {
        for (size_t i = 0; node && i < record->list.count; i++)
            if (record->list.entries[i].node != node)
                append(&fresh, record->list.entries[i]);
        struct list old = record->list;
        record->list = fresh;
        fresh = old;
    }
    lock_release(LOCK_BACKEND_RECORDS);
    free(fresh.entries);
}

void graph_uses_learn_node(CUgraphExec executable, CUgraphNode node, CUgraphNodeParams parameters) {
    if (!access_any_watched())
        return;
    struct list fresh = {0};
    struct uses uses = {take, .list = &fresh, .node = node};
    if (parameters.type == CU_GRAPH_NODE_TYPE_GRAPH)
        graph_walk(parameters.graph.graph, visit, &uses);
    else
        uses_of_parameters(&uses, &parameters);
    replace(executable, node, fresh);
}

void graph_uses_replay(const struct uses *uses, CUgraphExec executable) {
    if (!uses)
        return;
    lock_take(LOCK_BACKEND_RECORDS);
    const struct record *record = table_find(&records, (uintptr_t)executable);
    for (size_t i = 0; record && i < record->list.count; i++)
        uses_of_address(uses, record->list.entries[i].address);
    lock_release(LOCK_BACKEND_RECORDS);
}

void graph_uses_forget(CUgraphExec executable) {
    lock_take(LOCK_BACKEND_RECORDS);
    struct record *record = table_find(&records, (uintptr_t)executable);
    if (record) {
        free(record->list.entries);
        table_remove(&records, record);
    }
    lock_release(LOCK_BACKEND_RECORDS);
}
