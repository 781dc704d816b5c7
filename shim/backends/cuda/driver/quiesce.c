/* Makes it safe to call what may wait for queued work: a free, a pool trim, a framework's release.
 *
 * Such work may itself be waiting for the program, as a posted receive or a persistent kernel is,
 * and a driver may stall every thread behind one blocked call. So vramgov makes those calls only
 * while no work is queued in any context, and holds back new work meanwhile. Every wait here is a
 * poll with a deadline. Call these inside shim/runtime/gate.h. */
#include "base/compiler.h"
#include "base/units.h"
#include "os/lock.h"
#include "os/os.h"
#include "policy/gpu_timeouts.h"
#include "policy/reclaim_order.h"
#include "shim/backends/cuda/driver/api.h"
#include "shim/backends/cuda/driver/driver.h"
#include "shim/runtime/gate.h"

/* How long a free of the program's waits for queued work, before its block goes to the driver
 * instead of the own cache. */
#define FREE_TIMEOUT_NS (50 * MILLISECOND)

/* How long queued work may run on before vramgov gives up. URGENCY_IN_REQUEST uses `budget`. */
static const uint64_t TIMEOUT_NS[] = {
    [URGENCY_BACKGROUND] = 250 * MILLISECOND,
    [URGENCY_ORDERED] = SECOND,
    [URGENCY_NEEDED] = 10 * SECOND,
};

/* Guarded by LOCK_QUIESCE, which is held across no more than one query. `straggler` is a fence
 * behind work that has outlasted a wait, so that a persistent kernel costs only one timeout. */
static struct fence straggler;
static _Atomic uint64_t straggler_since_ns; /* 0 if there is none */
static struct wait_budget budget;

static _Thread_local unsigned depth;
static _Thread_local void *confirmed_context;

static void remember(struct fence fence, uint64_t since_ns) {
    lock_take(LOCK_QUIESCE);
    if (straggler.event) {
        fence_destroy(&fence);
    } else {
        straggler = fence;
        straggler_since_ns = since_ns;
    }
    lock_release(LOCK_QUIESCE);
}

static CUresult query_straggler(const void *unused) {
    (void)unused;
    lock_take(LOCK_QUIESCE);
    bool is_running = straggler.event && fence_query(&straggler) == CUDA_ERROR_NOT_READY;
    if (!is_running) {
        fence_destroy(&straggler);
        straggler_since_ns = 0;
    }
    lock_release(LOCK_QUIESCE);
    return is_running ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

/* Except inside a request of the program's, a wait ends early for a capture, a context's
 * destruction or exit. */
static bool (*stop_rule(enum urgency urgency))(void) {
    return urgency == URGENCY_IN_REQUEST ? NULL : gate_is_closing;
}

static bool await_straggler(uint64_t timeout_ns, enum urgency urgency) {
    uint64_t since_ns = straggler_since_ns;
    return since_ns == 0 || fence_poll(query_straggler, NULL, since_ns + timeout_ns,
                                       stop_rule(urgency)) == CUDA_SUCCESS;
}

static CUresult drain_current(CUcontext context, uint64_t timeout_ns, enum urgency urgency) {
    struct fence fence;
    RETURN_IF_FAILED(fence_record(context, &fence));
    CUresult result = fence_query(&fence);
    uint64_t start_ns = LIKELY(result == CUDA_SUCCESS) ? 0 : os_now_ns();
    if (result == CUDA_ERROR_NOT_READY)
        result = fence_await(&fence, start_ns + timeout_ns, stop_rule(urgency));
    if (result == CUDA_ERROR_NOT_READY)
        remember(fence, start_ns);
    else
        fence_destroy(&fence);
    return result;
}

static CUresult drain(CUcontext context, uint64_t timeout_ns, enum urgency urgency) {
    bool is_current = contexts_current() == context;
    if (!is_current)
        RETURN_IF_FAILED(contexts_push(context));
    CUresult result = drain_current(context, timeout_ns, urgency);
    if (!is_current)
        contexts_pop();
    return result;
}

/* A free also waits for the devices that can reach the block, and PyTorch releases on all. */
static bool drain_all(uint64_t deadline_ns, enum urgency urgency) {
    struct context_list all;
    if (contexts_list(&all) != CUDA_SUCCESS)
        return false;
    for (size_t i = 0; i < all.count; i++) {
        CUresult result = drain(all.items[i], sub_sat(deadline_ns, os_now_ns()), urgency);
        if (result != CUDA_SUCCESS && !contexts_is_gone_error(result))
            return false;
    }
    return true;
}

static bool pause_and_drain(uint64_t timeout_ns, enum urgency urgency) {
    uint64_t deadline_ns = os_now_ns() + timeout_ns;
    bool is_paused = submit_gate_pause(deadline_ns);
    /* Drains even if the pause failed, so that work which blocks a submitting thread becomes the
     * straggler. */
    if (drain_all(deadline_ns, urgency) && is_paused)
        return true;
    submit_gate_resume();
    return false;
}

static uint64_t budgeted_ns(void) {
    lock_take(LOCK_QUIESCE);
    uint64_t ns = wait_budget_ns(budget, os_now_ns());
    lock_release(LOCK_QUIESCE);
    return ns;
}

static void charge_since(uint64_t start_ns) {
    uint64_t now_ns = os_now_ns();
    lock_take(LOCK_QUIESCE);
    wait_budget_note_timeout(&budget, now_ns, now_ns - start_ns);
    lock_release(LOCK_QUIESCE);
}

/* Work that is already queued is awaited with the submit gate open. So only work that was submitted
 * meanwhile can hold up the program's other threads. */
static bool quiesce(enum urgency urgency) {
    bool is_in_request = urgency == URGENCY_IN_REQUEST;
    uint64_t timeout_ns = is_in_request ? budgeted_ns() : TIMEOUT_NS[urgency];
    uint64_t start_ns = os_now_ns();
    bool is_worth_trying = await_straggler(timeout_ns, urgency);
    if (is_worth_trying && pause_and_drain(SHORTEST_BUDGETED_WAIT_NS, urgency))
        return true;
    is_worth_trying = is_worth_trying && await_straggler(timeout_ns, urgency);
    if (!is_in_request)
        start_ns = os_now_ns();
    uint64_t pause_ns = urgency <= URGENCY_IN_REQUEST ? budgeted_ns() : TIMEOUT_NS[URGENCY_ORDERED];
    if (is_worth_trying && pause_and_drain(pause_ns, urgency))
        return true;
    charge_since(start_ns);
    return false;
}

bool quiesce_begin(enum urgency urgency) {
    if (depth == 0 && !quiesce(urgency))
        return false;
    depth++;
    confirmed_context = NULL;
    return true;
}

void quiesce_end(void) {
    if (--depth == 0)
        submit_gate_resume();
}

bool quiesce_still_holds(void *context) {
    if (confirmed_context != context && straggler_since_ns == 0 &&
        drain_all(os_now_ns() + SHORTEST_BUDGETED_WAIT_NS, URGENCY_IN_REQUEST))
        confirmed_context = context;
    return confirmed_context == context;
}

bool quiesce_await_context(CUcontext context) {
    return await_straggler(FREE_TIMEOUT_NS, URGENCY_IN_REQUEST) &&
           drain(context, FREE_TIMEOUT_NS, URGENCY_IN_REQUEST) == CUDA_SUCCESS;
}

/* The fence's event was destroyed with the context. */
void quiesce_forget_context(CUcontext context) {
    lock_take(LOCK_QUIESCE);
    if (straggler.context == context) {
        straggler.event = NULL;
        straggler_since_ns = 0;
    }
    lock_release(LOCK_QUIESCE);
}
