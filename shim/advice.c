#include "shim/cuda/advice.h"

#include <stdlib.h>
#include <string.h>

#include "policy/units.h"
#include "shim/config.h"
#include "shim/log.h"
#include "shim/os/linux.h"

struct advice {
    const char *library; /* part of a path */
    const char *cache, *remedy;
    unsigned reached_by; /* enum adapter_flag */
    /* With this in its environment, the framework keeps nothing out of reach. */
    const char *variable, *value;
};

static const struct advice ADVICE[] = {
    {"libonnxruntime_providers_cuda", "ONNX Runtime's arena",
     "use its provider option arena_extend_strategy=kSameAsRequested and its run option "
     "memory.enable_memory_arena_shrinkage=gpu:0"},
    {"xla_cuda_plugin", "JAX's pool",
     "set XLA_PYTHON_CLIENT_ALLOCATOR=cuda_async and XLA_PYTHON_CLIENT_PREALLOCATE=false",
     .variable = "XLA_PYTHON_CLIENT_ALLOCATOR", .value = "cuda_async"},
    {"libggml-cuda", "llama.cpp's buffers and scratch pool",
     "size them with --ctx-size and --ubatch-size; llama-server frees them with "
     "--sleep-idle-seconds"},
    {"/numba/cuda/cext/", "numba's deferred frees", "set NUMBA_CUDA_MAX_PENDING_DEALLOCS_COUNT=0",
     ADAPTER_RETRY, "NUMBA_CUDA_MAX_PENDING_DEALLOCS_COUNT", "0"},
    {"/cupy/cuda/memory.", "CuPy's pool",
     "set CUPY_GPU_MEMORY_LIMIT, or add retry to VRAMGOV_ADAPTERS", ADAPTER_RETRY},
    {"libnvinfer", "TensorRT's workspace",
     "build the engine with set_memory_pool_limit(MemoryPoolType.WORKSPACE, size)"},
};

static const char *_Atomic hidden_cache;

static bool keeps_nothing(const struct advice *advice) {
    const char *value = advice->variable ? getenv(advice->variable) : NULL;
    return value && strcmp(value, advice->value) == 0;
}

static bool operator_expects_trims(void) {
    const struct settings *settings = config();
    return (settings_was_given(settings, "VRAMGOV_CACHE_LIMIT") &&
            settings->cache_limit_bytes != UNLIMITED) ||
           (settings_was_given(settings, "VRAMGOV_IDLE_TRIM") && settings->idle_trim_ns != NEVER);
}

/* The operator has chosen this, so it gets no advice. */
static void note_frameworks_without_adapter(void) {
    if (!(config()->adapters & ADAPTER_PYTORCH) && os_has_library_like("libc10_cuda"))
        hidden_cache = "PyTorch's cache";
    if (!(config()->adapters & ADAPTER_MLX) && os_has_library_like("libmlx"))
        hidden_cache = "MLX's cache";
}

const char *advice_hidden_cache(void) {
    return hidden_cache;
}

void advice_give(void) {
    note_frameworks_without_adapter();
    static _Atomic bool seen[COUNT_OF(ADVICE)];
    for (size_t i = 0; i < COUNT_OF(ADVICE); i++) {
        const struct advice *advice = &ADVICE[i];
        if (!os_has_library_like(advice->library) || atomic_exchange(&seen[i], true) ||
            keeps_nothing(advice))
            continue;
        hidden_cache = advice->cache;
        if (config()->adapters & advice->reached_by)
            continue;
        enum log_level level = operator_expects_trims() ? LOG_WARN : LOG_INFO;
        LOG(level, "adapter", "the cache ceiling and the idle trim cannot reach %s: %s",
            advice->cache, advice->remedy);
    }
}
