/* PyTorch's private C++ interface, verified at run time before any of it is called. */
#pragma once

#include <stdint.h>

/* c10::reportMemoryUsageToProfiler(void *, long, size_t, size_t, c10::Device) */
#define PYTORCH_REPORT "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"
/* c10::FreeCudaMemoryCallbacksRegistry(), in libstdc++'s present ABI and in its old one */
#define PYTORCH_MISS "_ZN3c1031FreeCudaMemoryCallbacksRegistryB5cxx11Ev"
#define PYTORCH_MISS_OLD_ABI "_ZN3c1031FreeCudaMemoryCallbacksRegistryEv"

enum pytorch_finding {
    PYTORCH_ABSENT,
    PYTORCH_NATIVE, /* its caching allocator, with or without expandable segments */
    PYTORCH_ASYNC,  /* the cudaMallocAsync backend, whose cache is the driver's pool */
    PYTORCH_UNVERIFIED,
};

/* With PYTORCH_UNVERIFIED, `why` says what did not match. */
enum pytorch_finding pytorch_abi_examine(const char **why);

enum pytorch_outcome {
    PYTORCH_EMPTIED,
    PYTORCH_RECORDING, /* not called: it would take Python's lock to record a stack trace */
    PYTORCH_THREW,
};

/* What torch.cuda.empty_cache() does. Only after PYTORCH_NATIVE. */
enum pytorch_outcome pytorch_abi_empty_cache(void);

/* The rest also needs PYTORCH_NATIVE. */

/* Has `then` called after each of the program's own releases of the whole cache. */
void pytorch_abi_follow_empty_cache(void (*then)(void));

/* This thread's current stream, on which PyTorch allocates. It takes none of PyTorch's locks. */
void *pytorch_abi_current_stream(int device);

/* Memory from PyTorch's allocator. The first makes the device current, and gives NULL if PyTorch
 * throws or is recording its history. */
void *pytorch_abi_allocate(int device, uint64_t size, void *stream);
void pytorch_abi_free(void *address);

/* c10::Device is two bytes passed in a register: the type, then the index. -1 if not CUDA. */
int pytorch_abi_cuda_index(uint64_t device);
