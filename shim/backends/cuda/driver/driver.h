/* What the files of this folder call in one another. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/units.h"
#include "base/uuid.h"
#include "policy/budget.h"
#include "policy/reclaim_order.h"
#include "shim/backends/cuda/driver/api.h"
#include "shim/core/limit.h"

/* ---- contexts.c ---- */

enum {
    CONTEXT_SET_CAPACITY = 256
};

struct context_set {
    _Atomic(CUcontext) slots[CONTEXT_SET_CAPACITY]; /* any of which may be NULL */
};

/* False if the set is full. */
static inline bool context_set_add(struct context_set *set, CUcontext context) {
    for (size_t i = 0; i < COUNT_OF(set->slots); i++)
        if (set->slots[i] == context)
            return true;
    for (size_t i = 0; i < COUNT_OF(set->slots); i++)
        if (atomic_compare_exchange_strong(&set->slots[i], &(CUcontext){NULL}, context))
            return true;
    return false;
}

static inline void context_set_remove(struct context_set *set, CUcontext context) {
    for (size_t i = 0; i < COUNT_OF(set->slots); i++)
        if (set->slots[i] == context)
            set->slots[i] = NULL;
}

/* These give NULL if there is none. */
CUcontext contexts_current(void);
CUcontext contexts_current_owner(void); /* with which an allocation made now would die */
CUcontext contexts_active_primary(CUdevice device);

/* The context in which the program last took memory, or NULL if that one has died. */
CUcontext contexts_last_used(void);
void contexts_note_use(CUcontext owner);

/* Every context that is alive, but for green ones, whose work counts as their primary's. */
struct context_list {
    CUcontext items[MAX_DEVICES + CONTEXT_SET_CAPACITY];
    size_t count;
};

CUresult contexts_list(struct context_list *list);
void contexts_note_created(CUcontext context);

/* Whether a call on a context failed because it has died, by a route that is not hooked. */
static inline bool contexts_says_dead(CUresult result) {
    return result == CUDA_ERROR_INVALID_CONTEXT || result == CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult contexts_push(CUcontext context);
void contexts_pop(void);
CUresult contexts_synchronize(CUcontext context);

/* Around a driver call that can bring a context to life. The second passes on its result. */
void contexts_begin_birth(void);
CUresult contexts_end_birth(CUresult result);
#define CONTEXT_BIRTH(call) (contexts_begin_birth(), contexts_end_birth(call))

/* Around a driver call that can end a device's primary context, which the first returns. */
CUcontext contexts_begin_release(CUdevice device);
void contexts_end_release(CUdevice device, CUcontext primary, bool has_died);

CUresult contexts_retain(PFN_cuDevicePrimaryCtxRetain_v7000 real, CUcontext *out, CUdevice device);
CUresult contexts_destroy(PFN_cuCtxDestroy_v4000 real, CUcontext context);
CUresult contexts_detach(PFN_cuCtxDetach_v2000 real, CUcontext context);
CUresult contexts_release(PFN_cuDevicePrimaryCtxRelease_v11000 real, CUdevice device);
CUresult contexts_reset(PFN_cuDevicePrimaryCtxReset_v11000 real, CUdevice device);

CUresult green_create(PFN_cuGreenCtxCreate_v12040 real, CUgreenCtx *out,
                      CUdevResourceDesc resources, CUdevice device, unsigned flags);
CUresult green_destroy(PFN_cuGreenCtxDestroy_v12040 real, CUgreenCtx green);

/* The primary context if `context` is green, and otherwise `context` itself. */
CUcontext green_owner_of(CUcontext context);

/* ---- devices.c ---- */

struct device_context {
    CUcontext context;
    int device;
};

static inline bool devices_in_range(CUdevice device) {
    return device >= 0 && device < MAX_DEVICES;
}

static inline int devices_or_any(CUdevice device) {
    return devices_in_range(device) ? device : ANY_DEVICE;
}

CUresult devices_open(CUdevice device);
CUresult devices_of_thread(struct device_context *place);
CUresult devices_of_context(CUcontext context, struct device_context *place);
CUresult devices_of_stream(CUstream stream, struct device_context *place);

/* Makes some context of the device current, until contexts_pop. False if it has none. */
bool devices_enter(int device);

/* ACCOUNT_PINNED for the host, and ANY_DEVICE for a location that says nothing. */
CUresult devices_of_location(CUmemLocation location, int *account);

/* -1 if the driver cannot say. */
int devices_attribute(CUdevice device, CUdevice_attribute attribute);

/* As in struct backend. It gives 0 until the program has called cuInit. */
int devices_list(struct uuid *uuids);

/* For a call that is about to make a context: lifecycle_check_limits, unless there is no such
 * device. The program may then go on without a GPU. */
void devices_check_limits(CUdevice device);

/* What a hook returns if it cannot keep the books. Usually the call is bad, and would fail in the
 * same way. If it is not, it must still not get past a limit. */
#define WITHOUT_BOOKS(error, call) (limit_is_enforced() ? (error) : (call))

/* ---- captures.c ---- */

/* The hook has closed the gate for the first of these. */
void captures_after_begin(CUstream stream, bool per_thread, CUresult result);
void captures_after_end(CUstream stream, bool per_thread, CUresult result, const CUgraph *graph);

bool captures_is_recording(CUstream stream);

/* A name for the stream that means the same to both variants of a function. */
CUstream captures_explicit_handle(CUstream stream, bool per_thread);

/* Between these, a capture in global mode does not bar this thread from unsafe calls. */
struct relaxation {
    bool is_in_force;
    CUstreamCaptureMode previous_mode;
};

struct relaxation captures_relax_thread(bool is_wanted);
void captures_restore_thread(struct relaxation relaxation);

CUresult captures_destroy_stream(PFN_cuStreamDestroy_v4000 real, CUstream stream);
void captures_forget_context(CUcontext context);

/* ---- fence.c ---- */

/* Whether fences have to use this. */
bool streams_are_followed(void);

void streams_note_creation(CUstream stream, unsigned flags);
void streams_before_destruction(CUstream stream);
void streams_forget_context(CUcontext context);

/* The program has streams that cannot be followed. `why` completes "because ...". */
void streams_lose_track(const char *why);

/* CUDA_ERROR_NOT_READY while any of the context's streams has work. No capture may be open. */
CUresult streams_query(CUcontext context);

struct fence {
    CUcontext context;
    CUevent event; /* NULL if there is no fence */
};

/* Behind all the work that the context has queued now, in any stream. It must be current. */
CUresult fence_record(CUcontext context, struct fence *fence);

/* CUDA_ERROR_NOT_READY while some of that work is left. With an old driver (streams.h), later work
 * counts too. */
CUresult fence_query(const struct fence *fence);
void fence_destroy(struct fence *fence);

/* Polls until the deadline, and then gives CUDA_ERROR_NOT_READY. Gives CUDA_ERROR_NOT_PERMITTED as
 * soon as `must_stop` says so, which may be NULL. */
CUresult fence_await(const struct fence *fence, uint64_t deadline_ns, bool (*must_stop)(void));

/* The same for any query. */
CUresult fence_poll(CUresult (*query)(const void *), const void *subject, uint64_t deadline_ns,
                    bool (*must_stop)(void));

/* ---- submit_gate.c ---- */

/* Waits while the gate is paused or closed. A thread that is inside may enter again. */
void submit_gate_enter(void);
void submit_gate_leave(void);
bool submit_gate_is_inside(void);

/* One thread at a time. False if those inside have not left by the deadline, or shim/runtime/gate.h
 * closes. The same thread must open the gate in either case. */
bool submit_gate_close(uint64_t deadline_ns);
void submit_gate_open(void);

/* As the last two, for any number of threads at once. A trim calls into a framework, and may need a
 * lock that a submitting thread holds. So nobody waits at a paused gate for more than two seconds.
 */
bool submit_gate_pause(uint64_t deadline_ns);
void submit_gate_resume(void);

/* Whether a thread is waiting at the paused gate. */
bool submit_gate_holds_up_program(void);

/* ---- quiesce.c ---- */

/* False if work is still queued at the deadline. Otherwise quiesce_end must follow. These nest. */
bool quiesce_begin(enum urgency urgency);
void quiesce_end(void);

/* Between those two: whether work has got past the work gate, in this context or any other. The
 * answer is kept for as long as the same context is asked about. */
bool quiesce_still_holds(void *context);

/* For the program's own free: whether the context's queued work ends soon. Holds nothing back. */
bool quiesce_await_context(CUcontext context);

void quiesce_forget_context(CUcontext context);

/* ---- graph_walk.c ---- */

struct graph_node {
    CUgraphNode handle;
    CUgraphNodeType type;
    CUgraphNode outermost; /* the node of the first graph that is, or holds, this one */
};

/* Stops at the first error, which may be the visitor's. */
CUresult graph_walk(CUgraph graph, CUresult (*visit)(void *, struct graph_node), void *argument);
