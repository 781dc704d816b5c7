/* The exported driver functions, one for each row of symbols.def.
 *
 * A row's body is one of the macros below. It is given the real function and the arguments, and
 * may use the row's parameters by name, and `per_thread`. */
#include "shim/cuda/hooks.h"

#include "shim/accounts.h"
#include "shim/cuda/arrays.h"
#include "shim/cuda/backend.h"
#include "shim/cuda/captures.h"
#include "shim/cuda/card.h"
#include "shim/cuda/contexts.h"
#include "shim/cuda/driver.h"
#include "shim/cuda/graph_memory.h"
#include "shim/cuda/graphs.h"
#include "shim/cuda/green.h"
#include "shim/cuda/holdings.h"
#include "shim/cuda/lookup.h"
#include "shim/cuda/memory.h"
#include "shim/cuda/pointers.h"
#include "shim/cuda/pooled.h"
#include "shim/cuda/pools.h"
#include "shim/cuda/recency/graph_uses.h"
#include "shim/cuda/recency/layouts.h"
#include "shim/cuda/spill/crossing.h"
#include "shim/cuda/spill/movable.h"
#include "shim/cuda/spill/moves.h"
#include "shim/cuda/spill/sharing.h"
#include "shim/cuda/virtual.h"
#include "shim/lifecycle.h"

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
#define RETAIN_CONTEXT(...) WORK(contexts_retain, __VA_ARGS__)
#define CREATE_CONTEXT(real, ...)                                                                  \
    CUresult result;                                                                               \
    CALL_WITH_RELIEF(result, CONTEXT_BIRTH(real(__VA_ARGS__)));                                    \
    if (result == CUDA_SUCCESS)                                                                    \
        contexts_note_created(*out);                                                               \
    return result
#define SHARE_MEMORY(...)                                                                          \
    WORK_AND_THEN((governor_stop_reuse("one context can reach another's memory"),                  \
                   result = sharing_after_peer_access(peer)),                                      \
                  __VA_ARGS__)

#define PIN(...) TAKE_AND_THEN(ACCOUNT_PINNED, holdings_note_pinned(*out, size), __VA_ARGS__)
#define PIN_IN_PLACE(...)                                                                          \
    TAKE_AND_THEN(ACCOUNT_PINNED, holdings_note_pinned(address, size), __VA_ARGS__)
#define OPEN_IPC(...) TAKE_AND_THEN(ACCOUNT_IMPORTED, holdings_note_ipc(*out), __VA_ARGS__)
#define IMPORT(...)                                                                                \
    TAKE_AND_THEN(ACCOUNT_IMPORTED, holdings_note_external(*out, source->size), __VA_ARGS__)
#define END_HOLDING(kind, real, handle)                                                            \
    uint64_t stamp = books_stamp();                                                                \
    RETURN_IF_FAILED(real(handle));                                                                \
    holdings_remove(kind, (uintptr_t)(handle), stamp);                                             \
    return CUDA_SUCCESS
#define UNPIN(...) END_HOLDING(HOLDING_PINNED, __VA_ARGS__)
#define CLOSE_IPC(...) END_HOLDING(HOLDING_IPC, __VA_ARGS__)
#define END_IMPORT(...) END_HOLDING(HOLDING_EXTERNAL, __VA_ARGS__)
#define DESTROY_ARRAY(...) END_HOLDING(HOLDING_ARRAY, __VA_ARGS__)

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
    WORK_AND_THEN(graph_uses_learn_node(executable, node, parameters), __VA_ARGS__)
#define SET_KERNEL_V1(...)                                                                         \
    SET_NODE(graph_uses_kernel(with->func, with->kernelParams, with->extra), __VA_ARGS__)
#define SET_KERNEL_V2(...)                                                                         \
    SET_NODE(graph_uses_kernel(with->func ? (void *)with->func : with->kern, with->kernelParams,   \
                               with->extra),                                                       \
             __VA_ARGS__)
#define SET_COPY(...) SET_NODE(graph_uses_copy(with), __VA_ARGS__)
#define SET_FILL(...) SET_NODE(graph_uses_fill(with->dst), __VA_ARGS__)
#define SET_CHILD(...) SET_NODE(graph_uses_child(with), __VA_ARGS__)
#define SET_ANY_NODE(...) SET_NODE(*with, __VA_ARGS__)

#define UNLOAD(real, ...)                                                                          \
    layouts_forget_all();                                                                          \
    return real(__VA_ARGS__)

/* `note_uses` is given `uses`, and runs only if recency is wanted. */
#define SUBMIT_AND_NOTE(note_uses, real, ...)                                                      \
    CUresult result;                                                                               \
    CALL_WITH_RELIEF(result, AS_WORK(real(__VA_ARGS__)));                                          \
    struct uses now, *uses = &now;                                                                 \
    if (result == CUDA_SUCCESS && uses_begin(uses))                                                \
        note_uses;                                                                                 \
    return result

#define SUBMIT(...) SUBMIT_AND_NOTE((void)0, __VA_ARGS__)
#define LAUNCH(...) SUBMIT_AND_NOTE(uses_of_launch(uses, kernel, parameters, extra), __VA_ARGS__)
#define LAUNCH_WITHOUT_EXTRA(...)                                                                  \
    SUBMIT_AND_NOTE(uses_of_launch(uses, kernel, parameters, NULL), __VA_ARGS__)
#define LAUNCH_MANY(...) SUBMIT_AND_NOTE(uses_of_launches(uses, launches, count), __VA_ARGS__)
#define COPY_SHAPE(...) SUBMIT_AND_NOTE(USES_OF_SHAPED_COPY(uses, copy), __VA_ARGS__)
#define COPY_ONE_SHAPE(...) SUBMIT_AND_NOTE(uses_of_batch(uses, copy, 1), __VA_ARGS__)
#define COPY_SHAPES(...) SUBMIT_AND_NOTE(uses_of_batch(uses, copies, count), __VA_ARGS__)
#define COPY_MANY(...)                                                                             \
    SUBMIT_AND_NOTE((uses_of_addresses(uses, to, count), uses_of_addresses(uses, from, count)),    \
                    __VA_ARGS__)
#define OPERATE(...)                                                                               \
    SUBMIT_AND_NOTE(uses_of_stream_operations(uses, operations, count), __VA_ARGS__)

#define USE(address, ...)                                                                          \
    pointers_before_use(address);                                                                  \
    SUBMIT_AND_NOTE(uses_of_address(uses, address), __VA_ARGS__)
#define READ(...) USE(from, __VA_ARGS__)
#define WRITE(...) USE(to, __VA_ARGS__)
#define READ_AND_WRITE(...)                                                                        \
    pointers_before_use(from);                                                                     \
    pointers_before_use(to);                                                                       \
    SUBMIT_AND_NOTE((uses_of_address(uses, from), uses_of_address(uses, to)), __VA_ARGS__)

#define COPY_ACROSS(on_stream, peer_call, ...)                                                     \
    struct crossing sides;                                                                         \
    if (crossing_find(to, from, on_stream, &sides))                                                \
        return peer_call;                                                                          \
    READ_AND_WRITE(__VA_ARGS__)
#define COPY(...)                                                                                  \
    COPY_ACROSS(                                                                                   \
        NULL,                                                                                      \
        (per_thread ? cuMemcpyPeer_ptds : cuMemcpyPeer)(to, sides.to, from, sides.from, size),     \
        __VA_ARGS__)
#define COPY_IN_STREAM(...)                                                                        \
    stream = captures_explicit_handle(stream, per_thread);                                         \
    COPY_ACROSS(stream, cuMemcpyPeerAsync(to, sides.to, from, sides.from, size, stream),           \
                __VA_ARGS__)
#define COPY_TO_PEER(...)                                                                          \
    movable_note_crossing(to);                                                                     \
    movable_note_crossing(from);                                                                   \
    READ_AND_WRITE(__VA_ARGS__)
#define COPY_SHAPE_TO_PEER(...)                                                                    \
    if (copy) {                                                                                    \
        movable_note_crossing(copy->dstDevice);                                                    \
        movable_note_crossing(copy->srcDevice);                                                    \
    }                                                                                              \
    COPY_SHAPE(__VA_ARGS__)

#define DESCRIBE(real, ...)                                                                        \
    sharing_before_descriptor((CUdeviceptr)address);                                               \
    return real(__VA_ARGS__)
#define CREATE_TEXTURE(real, ...)                                                                  \
    sharing_before_texture(resource);                                                              \
    return real(__VA_ARGS__)

#define EXPORT(real, ...)                                                                          \
    pointers_before_export(address);                                                               \
    return real(__VA_ARGS__)

#define BEGIN_CAPTURE(real, ...)                                                                   \
    governor_suspend(GATE_INDEFINITELY);                                                           \
    CUresult result = real(__VA_ARGS__);                                                           \
    captures_after_begin(stream, per_thread, result);                                              \
    return result
#define END_CAPTURE(real, ...)                                                                     \
    CUresult result = real(__VA_ARGS__);                                                           \
    captures_after_end(stream, per_thread, result);                                                \
    return result

/* Late destructors free, copy and ask about blocks that the driver does not know as ordinary. */
static bool passes_through(enum sacrifice if_unknown) {
    bool concerns_blocks = if_unknown == GIVE_UP_BLOCKS || if_unknown == GIVE_UP_MOVING;
    return lifecycle_phase() == PHASE_STOPPED &&
           !(concerns_blocks && movable_any() && !lifecycle_is_forked_child());
}

#define RUN(body, ...) body(__VA_ARGS__)

#define HOOK(symbol, type, name, since, is_per_thread, if_unknown, body, parameters, arguments)    \
    CUresult symbol parameters {                                                                   \
        _Static_assert(_Generic(&symbol, type : 1, default : 0), #symbol " is not a " #type);      \
        __attribute__((unused)) const bool per_thread = is_per_thread;                             \
        type real = driver()->symbol;                                                              \
        if (!real)                                                                                 \
            return driver_missing();                                                               \
        if (passes_through(GIVE_UP_##if_unknown))                                                  \
            return real arguments;                                                                 \
        RUN(body, real, UNPACK arguments);                                                         \
    }
#include "shim/cuda/symbols.def"
