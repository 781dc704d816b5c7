/* What hooks tell the core about the program's activity. Each function is safe in every phase. */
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

/* The first lets an adapter recognise its framework by the calling code. The second lets it act. */
void governor_note_client(struct client client);
void governor_note_call(struct gpu_call call);

/* The driver has handed out memory, by any route, and it has been charged. */
void governor_note_growth(int device);

/* A framework or a pool has served a request, perhaps from its cache, or has taken memory back. */
void governor_note_served(int device);
void governor_note_returned(int device);

/* Trims the pools to the ceiling on this thread, and from CALLER_SAFE_HOOK the framework too. What
 * that moves into the own cache is evicted later, by the worker or by an allocation. */
void governor_hold_ceiling(enum caller caller);

/* Stops vramgov's own driver calls until the matching resume. GATE_INDEFINITELY also empties the
 * own cache if the GPU allows, since that is harder to do while suspended. */
void governor_suspend(enum gate_closure closure);
void governor_resume(enum gate_closure closure);
