/* A stand-in for the CUDA runtime, written on the documented driver API. NVIDIA's own needs private
 * driver tables. It is built once with the headers of CUDA 12 and once with those of CUDA 13.
 *
 * The runtime's handles, flags and the error codes used here have the driver's values. */
#pragma once

#include <stdint.h>

#include <cuda.h>
#include <cudaTypedefs.h>
#include <cuda_runtime_api.h>

#define RUNTIME_INTERNAL __attribute__((visibility("hidden")))

/* As NVIDIA's runtime does it: dlopen, one dlsym, and cuGetProcAddress for the rest. */
RUNTIME_INTERNAL CUresult runtime_get_proc_address(const char *name, void **out, int version,
                                                   unsigned long long flags,
                                                   CUdriverProcAddressQueryResult *status);
RUNTIME_INTERNAL void *runtime_lookup(const char *name, int version);

/* Makes the device's primary context current, if this thread has no context yet. */
RUNTIME_INTERNAL CUresult runtime_bind_context(void);

/* `kernel` is a registered host stub, or a handle from __cudaGetKernel. */
RUNTIME_INTERNAL CUresult runtime_kernel(const void *kernel, CUkernel *out);
/* The same kernel in the current context. */
RUNTIME_INTERNAL CUresult runtime_function(const void *kernel, CUfunction *out);

/* Keeps an error for cudaGetLastError. */
RUNTIME_INTERNAL cudaError_t runtime_finish(CUresult result);

RUNTIME_INTERNAL int runtime_unimplemented(const char *name);

#define LOOK_UP(type, name, version)                                                               \
    ({                                                                                             \
        static void *_Atomic known;                                                                \
        if (!known)                                                                                \
            known = runtime_lookup(name, version);                                                 \
        (type)(void *) known;                                                                      \
    })

/* The driver's function: DRIVER(cuMemAlloc, 3020)(&address, size). */
#define DRIVER(name, version) LOOK_UP(PFN_##name##_v##version, #name, version)

/* The body of most runtime functions. */
#define IN_CONTEXT(call)                                                                           \
    ({                                                                                             \
        CUresult bound = runtime_bind_context();                                                   \
        runtime_finish(bound == CUDA_SUCCESS ? (call) : bound);                                    \
    })
