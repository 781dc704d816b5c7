/* Finding the driver. The stand-in for cuBLAS has a copy of its own, as the real one does. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/sim/runtime/runtime.h"

static PFN_cuGetProcAddress_v12000 get_proc_address;

static void load_driver(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    PFN_cuGetProcAddress_v12000 first = driver ? dlsym(driver, "cuGetProcAddress_v2") : NULL;
    PFN_cuInit_v2000 init = NULL;
    if (!first || first("cuGetProcAddress", (void **)&get_proc_address, 12000, 0, NULL) != 0 ||
        first("cuInit", (void **)&init, 2000, 0, NULL) != 0) {
        fprintf(stderr, "cudasim: a stand-in found no driver; use tests/sim/run\n");
        abort();
    }
    init(0);
}

CUresult runtime_get_proc_address(const char *name, void **out, int version,
                                  unsigned long long flags,
                                  CUdriverProcAddressQueryResult *status) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_driver);
    return get_proc_address(name, out, version, flags, status);
}

static CUresult fail_as_in_forked_child(void) {
    return CUDA_ERROR_NOT_INITIALIZED;
}

void *runtime_lookup(const char *name, int version) {
    void *function = NULL;
    runtime_get_proc_address(name, &function, version, 0, NULL);
    return function ? function : (void *)fail_as_in_forked_child;
}
