/* Follows each graph's life, and knows which executable ones have allocation nodes, and so need
 * memory to be launched. */
#pragma once

#include "shim/cuda/api.h"

struct graph_record;

/* Before a graph is instantiated or used in an update. Sets NULL if it allocates nothing. An error
 * is for the program, in place of the call. */
CUresult graphs_survey(CUgraph graph, struct graph_record **record);

/* After that call, whose result is passed on. */
CUresult graphs_file(CUresult result, CUgraph graph, struct graph_record *record,
                     const CUgraphExec *executable);

CUresult graphs_instantiate_with_options(PFN_cuGraphInstantiateWithParams_v12000 real,
                                         CUgraphExec *out, CUgraph graph,
                                         CUDA_GRAPH_INSTANTIATE_PARAMS *options);

/* After a node of an executable graph has been changed. */
void graphs_note_node(CUgraphExec executable, CUgraphNode node, CUgraphNodeParams parameters);

CUresult graphs_clone(PFN_cuGraphClone_v10000 real, CUgraph *out, CUgraph graph);
CUresult graphs_destroy_source(PFN_cuGraphDestroy_v10000 real, CUgraph graph);
CUresult graphs_upload(PFN_cuGraphUpload_v11010 real, CUgraphExec executable, CUstream stream);
CUresult graphs_launch(PFN_cuGraphLaunch_v10000 real, CUgraphExec executable, CUstream stream);
CUresult graphs_destroy(PFN_cuGraphExecDestroy_v10000 real, CUgraphExec executable);

/* Before any free, since it may be of a graph's result. */
void graphs_note_free(CUdeviceptr address);
