/* What hooks ask before a driver call, and tell afterwards. Each function is safe in every phase
 * of the process, and does nothing unless vramgov is governing. */
#pragma once

#include "base/compiler.h"
#include "policy/lru.h"
#include "policy/reclaim_order.h"
#include "shim/core/adapters.h"
#include "shim/core/backend.h"
#include "shim/runtime/gate.h"

bool governor_is_active(void);

/* Enters the gate, if vramgov is governing. Leave with gate_leave. */
bool governor_enter(void);

/* A GPU call has succeeded. The first one starts vramgov. */
void governor_note_work(const struct backend *backend);

/* The program has sent work to the GPU, which restarts the keep-alive and ends an idle spill. */
void governor_note_submission(void);

/* These let an adapter know its framework by the code that calls, and act where that is safe. */
void governor_note_client(struct client client);
void governor_note_call(struct gpu_call call);

/* The driver has handed out memory, by any route, and it has been charged. */
void governor_note_growth(int device);

/* A framework or a pool has served a request, perhaps from its cache, or has taken memory back. */
void governor_note_served(int device);
void governor_note_returned(int device);

/* Blocks. */

enum grant {
    GRANT_ASK_DRIVER,
    GRANT_REUSED,    /* `address` is set */
    GRANT_REFUSED,   /* as out of memory */
    GRANT_FORBIDDEN, /* with another error */
};

enum grant governor_allocate(struct fit wanted, uint64_t *address);

/* Before the driver is asked for this much, by any route. The own cache makes way, so that it
 * raises neither the process's peak nor its excess over the ceiling. */
void governor_make_way(int account, uint64_t bytes);

/* After a framework has been refused and has nothing left to release. Without vramgov it would also
 * have freed the blocks that are retained for graphs. True if it is worth asking again. */
COLD bool governor_give_up_retained(void);

/* Charges a new block and enters it in the books. False if there is no host memory for that. */
bool governor_allocated(struct block_facts block);

enum free_verdict {
    FREE_AT_DRIVER, /* then refund `facts`, or pass them to governor_free_failed */
    FREE_KEPT,
    FREE_INVALID, /* a second free, which the driver would take for the first */
};

/* `facts->size` is 0 if there are none. `may_keep` is false for a free that is ordered by a stream
 * and so implies no wait. */
enum free_verdict governor_free(uint64_t address, bool may_keep, struct block_facts *facts);
COLD void governor_free_failed(const struct block_facts *facts);

/* The program is about to use the block at `address`. If it has freed that block, the block goes
 * back to the driver first, which then answers exactly as it would without vramgov. False if that
 * cannot be done now. */
NOINLINE bool governor_drop_if_cached(uint64_t address);

/* `why` completes "not reusing freed blocks, because ...". */
void governor_stop_reuse(const char *why);
const char *governor_why_reuse_stopped(void); /* or NULL */

/* Memory pressure. */

/* These trim on this thread. Only an adapter knows when its framework's tier is safe. */
void governor_hold_ceiling(enum tier deepest);
void governor_make_room(uint64_t bytes);
NOINLINE void governor_empty_own_cache(const char *why);

/* An allocation fails unless the own cache and the pools release this much. */
void governor_release_needed(int device, uint64_t bytes, const char *why);

/* The program has had its framework release everything, and expects the memory back. */
void governor_note_cache_emptied(void);

/* A graph has been destroyed, or has changed. */
void governor_note_graph_end(void);

/* Whether the program may now be asking the driver for memory that it would have had cached. */
bool governor_has_drained_framework(void);

/* Stops vramgov's own driver calls until the matching resume. Before a suspension of unknown
 * length the own cache is emptied if the GPU allows, since that is harder to do meanwhile. */
void governor_suspend(enum gate_closure closure);
void governor_resume(enum gate_closure closure);
