/* Declares the exported driver functions.
 *
 * The exported driver functions, one for each row of symbols.def.
 *
 * A row's body is one of the macros below or in hooks_work.h. It is given the real function and the
 * arguments, and may use the row's parameters by name, and `per_thread`. */
#include "shim/backends/cuda/hooks.h"

#include <stdint.h>

#include "base/compiler.h"
#include "policy/budget.h"
#include "shim/backends/cuda/driver/api.h"
#include "shim/backends/cuda/driver/driver.h"
#include "shim/backends/cuda/hooks_work.h"
#include "shim/backends/cuda/recency/recency.h"
#include "shim/backends/cuda/spill/internal.h"
#include "shim/core/accounts.h"
#include "shim/core/blocks.h"
#include "shim/core/governor.h"
#include "shim/core/lifecycle.h"
#include "shim/runtime/gate.h"

/* The hook is a function of its own, which takes the real one first. */
#define VIA(function) return function
#define ON_STREAM(function)                                                                        \
    stream = captures_explicit_handle(stream, per_thread);                                         \
    return function

#define TAKE_AND_THEN(account, on_success, real, ...)                                              \
    CUresult result;                                                                               \
    CALL_WITH_RELIEF_FOR(account, 0, result, real(__VA_ARGS__));                                   \
    if (result == CUDA_SUCCESS)                                                                    \
        on_success;                                                                                \
    return result

#define WORK_AND_THEN(...) TAKE_AND_THEN(ANY_DEVICE, __VA_ARGS__)
#define WORK(...) WORK_AND_THEN((void)0, __VA_ARGS__)
#define RETAIN_CONTEXT(...)                                                                        \
    devices_check_limits(device);                                                                  \
    TAKE_AND_THEN(devices_or_any(device), (void)0, contexts_retain, __VA_ARGS__)
#define CREATE_CONTEXT(real, ...)                                                                  \
    CUresult result;                                                                               \
    devices_check_limits(device);                                                                  \
    CALL_WITH_RELIEF_FOR(devices_or_any(device), 0, result, CONTEXT_BIRTH(real(__VA_ARGS__)));     \
    if (result == CUDA_SUCCESS)                                                                    \
        contexts_note_created(*out);                                                               \
    return result
#define CREATE_STREAM(...) WORK_AND_THEN(streams_note_creation(*out, flags), __VA_ARGS__)
#define SHARE_MEMORY(...)                                                                          \
    WORK_AND_THEN((governor_stop_reuse("one context can reach another's memory"),                  \
                   result = spill_after_peer_access(peer)),                                        \
                  __VA_ARGS__)

#define PIN(...) TAKE_AND_THEN(ACCOUNT_PINNED, handles_note_pinned(*out, size), __VA_ARGS__)
#define PIN_IN_PLACE(...)                                                                          \
    TAKE_AND_THEN(ACCOUNT_PINNED, handles_note_pinned(address, size), __VA_ARGS__)
#define OPEN_IPC(...) TAKE_AND_THEN(ACCOUNT_IMPORTED, handles_note_ipc(*out), __VA_ARGS__)
#define IMPORT(...)                                                                                \
    TAKE_AND_THEN(ACCOUNT_IMPORTED, handles_note_external(*out, source->size), __VA_ARGS__)
#define END_HOLDING(kind, real, handle)                                                            \
    uint64_t stamp = blocks_stamp();                                                               \
    RETURN_IF_FAILED(real(handle));                                                                \
    handles_remove(kind, (uintptr_t)(handle), stamp);                                              \
    return CUDA_SUCCESS
#define UNPIN(...) END_HOLDING(HANDLE_PINNED, __VA_ARGS__)
#define CLOSE_IPC(...) END_HOLDING(HANDLE_IPC, __VA_ARGS__)
#define END_IMPORT(...) END_HOLDING(HANDLE_EXTERNAL, __VA_ARGS__)
#define DESTROY_ARRAY(...) END_HOLDING(HANDLE_ARRAY, __VA_ARGS__)

#define POOL_OF_DEVICE(real, ...) return pools_learn_of_device(real(__VA_ARGS__), out, device)
#define POOL_OF_PLACE(real, ...) return pools_learn(real(__VA_ARGS__), out, location, type)

#define FROM_GRAPH(made, real, ...)                                                                \
    struct graph_record *record;                                                                   \
    RETURN_IF_FAILED(graphs_survey(graph, &record));                                               \
    CUresult result;                                                                               \
    CALL_WITH_RELIEF(result, real(__VA_ARGS__));                                                   \
    return graphs_file(result, graph, record, made)
#define INSTANTIATE_GRAPH(...) FROM_GRAPH(out, __VA_ARGS__)
#define UPDATE_GRAPH(...) FROM_GRAPH(&executable, __VA_ARGS__)

#define SET_NODE(parameters, ...)                                                                  \
    WORK_AND_THEN(graphs_note_node(executable, node, parameters), __VA_ARGS__)
#define SET_KERNEL_V1(...)                                                                         \
    SET_NODE(graph_uses_kernel(with->func, NULL, with->kernelParams, with->extra), __VA_ARGS__)
#define SET_KERNEL_V2(...)                                                                         \
    SET_NODE(graph_uses_kernel(with->func, with->kern, with->kernelParams, with->extra),           \
             __VA_ARGS__)
#define SET_COPY(...) SET_NODE(graph_uses_copy(with), __VA_ARGS__)
#define SET_FILL(...) SET_NODE(graph_uses_fill(with->dst), __VA_ARGS__)
#define SET_CHILD(...) SET_NODE(graph_uses_child(with), __VA_ARGS__)
#define SET_ANY_NODE(...) SET_NODE(*with, __VA_ARGS__)

#define UNLOAD(real, ...)                                                                          \
    layouts_forget_all();                                                                          \
    return real(__VA_ARGS__)

#define DESCRIBE(real, ...)                                                                        \
    spill_before_descriptor((CUdeviceptr)address);                                                 \
    return real(__VA_ARGS__)
#define CREATE_TEXTURE(real, ...)                                                                  \
    spill_before_texture(resource);                                                                \
    return real(__VA_ARGS__)

#define EXPORT(real, ...)                                                                          \
    pointers_before_export(address);                                                               \
    return real(__VA_ARGS__)

#define BEGIN_CAPTURE(real, ...)                                                                   \
    governor_suspend(GATE_INDEFINITELY);                                                           \
    CUresult result = real(__VA_ARGS__);                                                           \
    captures_after_begin(stream, per_thread, result);                                              \
    return result
#define END_CAPTURE_INTO(graph, real, ...)                                                         \
    CUresult result = real(__VA_ARGS__);                                                           \
    captures_after_end(stream, per_thread, result, graph);                                         \
    return result
#define END_CAPTURE(...) END_CAPTURE_INTO(out, __VA_ARGS__)
#define END_CAPTURE_TO_CIG(...) END_CAPTURE_INTO(NULL, __VA_ARGS__)

/* Late destructors free, copy and ask about blocks that the driver does not know as ordinary. */
COLD static bool passes_through(enum fallback if_unknown) {
    bool concerns_blocks = if_unknown == GIVE_UP_BLOCKS || if_unknown == GIVE_UP_MOVING;
    return lifecycle_phase() == PHASE_STOPPED &&
           !(concerns_blocks && movable_any() && !lifecycle_is_forked_child());
}

#define RUN(body, ...) body(__VA_ARGS__)

/* Unless uses are wanted, a launch that finds memory needs nothing but to pass the work gate and
 * count as work. That is tried first, in a function so small that it adds a few nanoseconds. */
#define TRY_PLAIN_LAUNCH(symbol, arguments)                                                        \
    if (governor_is_active() && !uses_are_wanted() && LIKELY(driver()->symbol)) {                  \
        submit_gate_enter();                                                                       \
        CUresult result = driver_once_found()->symbol arguments;                                   \
        submit_gate_leave();                                                                       \
        if (LIKELY(result == CUDA_SUCCESS))                                                        \
            governor_note_work(&CUDA_BACKEND);                                                     \
        if (LIKELY(result != CUDA_ERROR_OUT_OF_MEMORY))                                            \
            return result;                                                                         \
    }

#define HOOK(symbol, type, name, since, is_per_thread, if_unknown, body, parameters, arguments)    \
    NOINLINE static CUresult hook_##symbol parameters {                                            \
        __attribute__((unused)) const bool per_thread = is_per_thread;                             \
        type real = driver()->symbol;                                                              \
        if (UNLIKELY(!real))                                                                       \
            return driver_missing();                                                               \
        if (!governor_is_active() && passes_through(GIVE_UP_##if_unknown))                         \
            return real arguments;                                                                 \
        RUN(body, real, UNPACK arguments);                                                         \
    }                                                                                              \
    HOT CUresult symbol parameters {                                                               \
        _Static_assert(_Generic(&symbol, type : 1, default : 0), #symbol " is not a " #type);      \
        if (__builtin_strcmp(#body, "LAUNCH") == 0)                                                \
            TRY_PLAIN_LAUNCH(symbol, arguments)                                                    \
        return hook_##symbol arguments;                                                            \
    }
#include "shim/backends/cuda/symbols.def"
