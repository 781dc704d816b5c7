/* What hooks tell the core about the program's activity. Each function is safe in every phase of
 * the process, and all but the first do nothing unless vramgov is governing. */
#pragma once

#include "shim/core/adapters.h"
#include "shim/core/reclaim.h"
#include "shim/core/registry.h"
#include "shim/runtime/gate.h"

/* A GPU call has succeeded. The first one starts vramgov. */
void governor_note_work(enum backend_id id);

/* The program has sent work to the GPU, which restarts the keep-alive and ends an idle spill. */
void governor_note_submission(void);
bool governor_wants_keep_alive(void);

/* These let an adapter know its framework by the code that calls, and act where that is safe. */
void governor_note_client(struct client client);
void governor_note_call(struct gpu_call call);

/* The driver has handed out memory, by any route, and it has been charged. */
void governor_note_growth(int device);

/* A framework or a pool has served a request, perhaps from its cache, or has taken memory back. */
void governor_note_served(int device);
void governor_note_returned(int device);

/* Holds the pools, and from CALLER_SAFE_HOOK the framework, to the ceiling, on this thread. What
 * that leaves in the own cache goes to the worker, or makes way for an allocation. */
void governor_hold_ceiling(enum caller caller);

/* Stops vramgov's own driver calls until the matching resume. Before a suspension of unknown
 * length the own cache is emptied if the GPU allows, since that is harder to do meanwhile. */
void governor_suspend(enum gate_closure closure);
void governor_resume(enum gate_closure closure);
