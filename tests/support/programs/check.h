/* What the test programs share. */
#pragma once

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MIB ((size_t)1 << 20)

#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s:%d: %s does not hold\n", __FILE__, __LINE__, #condition);          \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

#define SUCCEEDS(call) CHECK((call) == CUDA_SUCCESS)

#define USE_PRIMARY_CONTEXT()                                                                      \
    do {                                                                                           \
        CUcontext context;                                                                         \
        SUCCEEDS(cuInit(0));                                                                       \
        SUCCEEDS(cuDevicePrimaryCtxRetain(&context, 0));                                           \
        SUCCEEDS(cuCtxSetCurrent(context));                                                        \
    } while (0)

/* The file name of the library that holds `address`. */
static inline const char *library_of(const void *address) {
    Dl_info place;
    if (!address || !dladdr(address, &place))
        return "nowhere";
    const char *slash = strrchr(place.dli_fname, '/');
    return slash ? slash + 1 : place.dli_fname;
}
