/* The kernels that nvcc's generated code registers at start-up. As with NVIDIA's lazy loading, a
 * fat binary reaches the driver only when one of its kernels is first used. */
#include <pthread.h>
#include <uthash.h>

#include "tests/sim/runtime/runtime.h"

struct binary {
    const void *image;
    CUlibrary library;
    struct kernel *kernels;
};

struct kernel {
    const void *stub;
    const char *name;
    struct binary *binary;
    CUkernel handle;
    struct kernel *next_in_binary;
    UT_hash_handle hh;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct kernel *kernels; /* by stub */

static void *zeroed(size_t size) {
    void *object = calloc(1, size);
    if (!object)
        abort();
    return object;
}

struct binary *__cudaRegisterFatBinary(const void *image) {
    struct binary *binary = zeroed(sizeof *binary);
    binary->image = image;
    return binary;
}

void __cudaRegisterFatBinaryEnd(void) {
}

/* No kernel runs, so none reads a variable. */
void __cudaRegisterVar(void) {
}

/* It makes managed variables ready. torchvision links to it, and transformers imports that. */
char __cudaInitModule(void) {
    return 1;
}

/* Several binaries may register one stub, if it is of a template. Any of them will do. */
void __cudaRegisterFunction(struct binary *binary, const void *stub, const char *symbol,
                            const char *name) {
    (void)symbol;
    struct kernel *kernel = zeroed(sizeof *kernel);
    *kernel = (struct kernel){stub, name, binary, .next_in_binary = binary->kernels};
    binary->kernels = kernel;
    pthread_mutex_lock(&lock);
    HASH_ADD_PTR(kernels, stub, kernel);
    pthread_mutex_unlock(&lock);
}

/* This runs at exit, when the driver may be gone, so the library stays loaded. */
void __cudaUnregisterFatBinary(struct binary *binary) {
    pthread_mutex_lock(&lock);
    while (kernels && binary->kernels) {
        struct kernel *kernel = binary->kernels;
        binary->kernels = kernel->next_in_binary;
        HASH_DEL(kernels, kernel);
        free(kernel);
    }
    pthread_mutex_unlock(&lock);
    free(binary);
}

static CUresult load(struct kernel *kernel) {
    struct binary *binary = kernel->binary;
    CUresult result = CUDA_SUCCESS;
    if (!binary->library)
        result = DRIVER(cuLibraryLoadData, 12000)(&binary->library, binary->image, NULL, NULL, 0,
                                                  NULL, NULL, 0);
    if (result != CUDA_SUCCESS)
        return result;
    return DRIVER(cuLibraryGetKernel, 12000)(&kernel->handle, binary->library, kernel->name);
}

CUresult runtime_kernel(const void *kernel, CUkernel *out) {
    struct kernel *registered;
    pthread_mutex_lock(&lock);
    HASH_FIND_PTR(kernels, &kernel, registered);
    CUresult result = registered && !registered->handle ? load(registered) : CUDA_SUCCESS;
    *out = registered ? registered->handle : (CUkernel)kernel;
    pthread_mutex_unlock(&lock);
    return result;
}

CUresult runtime_function(const void *kernel, CUfunction *out) {
    CUkernel handle;
    CUresult result = runtime_kernel(kernel, &handle);
    return result == CUDA_SUCCESS ? DRIVER(cuKernelGetFunction, 12000)(out, handle) : result;
}

cudaError_t __cudaGetKernel(CUkernel *out, const void *stub) {
    return runtime_finish(runtime_kernel(stub, out));
}
