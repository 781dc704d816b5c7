/* The bodies of the rows of symbols_work.def. Part of hooks.c. */
#pragma once

#include "shim/backends/cuda/driver/driver.h"
#include "shim/backends/cuda/hooks.h"
#include "shim/backends/cuda/recency/recency.h"
#include "shim/backends/cuda/spill/internal.h"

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
    struct peer_copy sides;                                                                        \
    if (peer_copy_find(to, from, on_stream, &sides))                                               \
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
    movable_note_peer_copy(to);                                                                    \
    movable_note_peer_copy(from);                                                                  \
    READ_AND_WRITE(__VA_ARGS__)
#define COPY_SHAPE_TO_PEER(...)                                                                    \
    if (copy) {                                                                                    \
        movable_note_peer_copy(copy->dstDevice);                                                   \
        movable_note_peer_copy(copy->srcDevice);                                                   \
    }                                                                                              \
    COPY_SHAPE(__VA_ARGS__)
