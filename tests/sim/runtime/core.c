/* Choosing a device, and the last error. */
#include <pthread.h>
#include <stdio.h>

#include "tests/sim/runtime/runtime.h"

enum {
    MOST_DEVICES = 8
};

static _Thread_local cudaError_t last_error;

static pthread_mutex_t primary_lock = PTHREAD_MUTEX_INITIALIZER;
static CUcontext primary_contexts[MOST_DEVICES];

cudaError_t runtime_finish(CUresult result) {
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY)
        last_error = (cudaError_t)result;
    return (cudaError_t)result;
}

int runtime_unimplemented(const char *name) {
    fprintf(stderr, "cudasim: %s is not implemented\n", name);
    return runtime_finish(CUDA_ERROR_NOT_SUPPORTED);
}

static CUresult primary_context(int device, CUcontext *out) {
    if (device < 0 || device >= MOST_DEVICES)
        return CUDA_ERROR_INVALID_DEVICE;
    CUresult result = CUDA_SUCCESS;
    pthread_mutex_lock(&primary_lock);
    if (!primary_contexts[device])
        result = DRIVER(cuDevicePrimaryCtxRetain, 7000)(&primary_contexts[device], device);
    *out = primary_contexts[device];
    pthread_mutex_unlock(&primary_lock);
    return result;
}

static CUresult bind_device(int device) {
    CUcontext context;
    CUresult result = primary_context(device, &context);
    return result == CUDA_SUCCESS ? DRIVER(cuCtxSetCurrent, 4000)(context) : result;
}

CUresult runtime_bind_context(void) {
    CUcontext context;
    CUresult result = DRIVER(cuCtxGetCurrent, 4000)(&context);
    return result == CUDA_SUCCESS && !context ? bind_device(0) : result;
}

cudaError_t cudaSetDevice(int device) {
    return runtime_finish(bind_device(device));
}

cudaError_t cudaGetDevice(int *device) {
    CUresult result = DRIVER(cuCtxGetDevice, 2000)(device);
    if (result != CUDA_ERROR_INVALID_CONTEXT)
        return runtime_finish(result);
    *device = 0;
    return cudaSuccess;
}

cudaError_t cudaDeviceEnablePeerAccess(int device, unsigned flags) {
    CUcontext peer;
    CUresult result = primary_context(device, &peer);
    return IN_CONTEXT(result ? result : DRIVER(cuCtxEnablePeerAccess, 4000)(peer, flags));
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **out, unsigned version,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *status) {
    return runtime_finish(runtime_get_proc_address(name, out, (int)version, flags,
                                                   (CUdriverProcAddressQueryResult *)status));
}

#if CUDART_VERSION < 13000
cudaError_t cudaGetDriverEntryPoint(const char *name, void **out, unsigned long long flags,
                                    enum cudaDriverEntryPointQueryResult *status) {
    return cudaGetDriverEntryPointByVersion(name, out, CUDART_VERSION, flags, status);
}
#endif

cudaError_t cudaDriverGetVersion(int *version) {
    return runtime_finish(DRIVER(cuDriverGetVersion, 2020)(version));
}

cudaError_t cudaRuntimeGetVersion(int *version) {
    *version = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaPeekAtLastError(void) {
    return last_error;
}

cudaError_t cudaGetLastError(void) {
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

const char *cudaGetErrorString(cudaError_t error) {
    const char *text = NULL;
    DRIVER(cuGetErrorString, 6000)((CUresult)error, &text);
    return text ? text : "unrecognized error code";
}

const char *cudaGetErrorName(cudaError_t error) {
    const char *name = NULL;
    DRIVER(cuGetErrorName, 6000)((CUresult)error, &name);
    return name ? name : "unrecognized error code";
}
