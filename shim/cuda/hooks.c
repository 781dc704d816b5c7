/* The exported driver functions, one for each row of symbols.def.
 *
 * A row's body is one of the macros below. It is given the real function and the arguments, and
 * may use the row's parameters by name, and `per_thread`. */
#include "shim/cuda/hooks.h"

#include "shim/cuda/backend.h"
#include "shim/cuda/captures.h"
#include "shim/cuda/contexts.h"
#include "shim/cuda/driver.h"
#include "shim/cuda/lookup.h"
#include "shim/cuda/memory.h"
#include "shim/cuda/pointers.h"
#include "shim/cuda/pools.h"

/* The hook is a function of its own, which takes the real one first. */
#define VIA(function) return function

#define WORK_AND_THEN(on_success, real, ...)                                                       \
    CUresult result;                                                                               \
    CALL_WITH_RELIEF(result, real(__VA_ARGS__));                                                   \
    if (result == CUDA_SUCCESS)                                                                    \
        on_success;                                                                                \
    return result

#define WORK(...) WORK_AND_THEN((void)0, __VA_ARGS__)
#define ALLOCATE_OTHER(...) WORK_AND_THEN(memory_note_other(*out), __VA_ARGS__)
#define ALLOCATE_PHYSICAL(...) WORK_AND_THEN(memory_note_growth(), __VA_ARGS__)
#define ALLOCATE_POOLED(...) WORK_AND_THEN(pools_note_allocation(*out), __VA_ARGS__)
#define SHARE_MEMORY(...)                                                                          \
    WORK_AND_THEN(governor_stop_reuse("one context can reach another's memory"), __VA_ARGS__)

#define READ(...)                                                                                  \
    pointers_before_use(from);                                                                     \
    WORK(__VA_ARGS__)
#define WRITE(...)                                                                                 \
    pointers_before_use(to);                                                                       \
    WORK(__VA_ARGS__)
#define READ_AND_WRITE(...)                                                                        \
    pointers_before_use(from);                                                                     \
    WRITE(__VA_ARGS__)

#define EXPORT(real, ...)                                                                          \
    pointers_before_export(address);                                                               \
    return real(__VA_ARGS__)

#define BEGIN_CAPTURE(real, ...)                                                                   \
    bool suspended = captures_before_begin();                                                      \
    CUresult result = real(__VA_ARGS__);                                                           \
    if (suspended)                                                                                 \
        captures_after_begin(stream, per_thread, result);                                          \
    return result
#define END_CAPTURE(real, ...)                                                                     \
    CUresult result = real(__VA_ARGS__);                                                           \
    captures_after_end(stream, per_thread, result);                                                \
    return result

#define UNPACK(...) __VA_ARGS__
#define RUN(body, ...) body(__VA_ARGS__)

#define HOOK(symbol, type, name, since, is_per_thread, if_unknown, body, parameters, arguments)    \
    CUresult symbol parameters {                                                                   \
        _Static_assert(_Generic(&symbol, type : 1, default : 0), #symbol " is not a " #type);      \
        __attribute__((unused)) const bool per_thread = is_per_thread;                             \
        type real = driver()->symbol;                                                              \
        if (!real)                                                                                 \
            return driver_missing();                                                               \
        RUN(body, real, UNPACK arguments);                                                         \
    }
#include "shim/cuda/symbols.def"
