/* Allocates and frees one size 100 times, with functions obtained by the route named. */
#include <cuda.h>
#include <cudaTypedefs.h>
#include <inttypes.h>

#include "tests/sim/cudasim.h"
#include "tests/support/programs/check.h"

static void *linked(const char *name) {
    return strcmp(name, "cuMemAlloc") == 0 ? (void *)cuMemAlloc : (void *)cuMemFree;
}

static void *symbol_in(void *handle, const char *name) {
    char symbol[64];
    snprintf(symbol, sizeof symbol, "%s_v2", name);
    return dlsym(handle, symbol);
}

static void *by_dlsym(const char *name) {
    return symbol_in(dlopen("libcuda.so.1", RTLD_NOW), name);
}

static void *by_default(const char *name) {
    return symbol_in(RTLD_DEFAULT, name);
}

static void *by_lookup_v1(const char *name) {
    PFN_cuGetProcAddress_v11030 look_up =
        dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress");
    void *function;
    SUCCEEDS(look_up(name, &function, 11030, 0));
    return function;
}

static void *through(PFN_cuGetProcAddress_v12000 look_up, const char *name, cuuint64_t flags) {
    void *function;
    SUCCEEDS(look_up(name, &function, 12000, flags, NULL));
    return function;
}

static void *by_lookup_v2(const char *name) {
    return through(cuGetProcAddress, name, 0);
}

/* As NVIDIA's runtime does it. */
static void *by_lookup_of_lookup(const char *name) {
    return through(through(by_dlsym("cuGetProcAddress"), "cuGetProcAddress", 0), name, 0);
}

static void *by_per_thread_lookup(const char *name) {
    void *copy =
        through(cuGetProcAddress, "cuMemcpy", CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
    uint64_t before = cudasim_calls("cuMemcpy_ptds");
    SUCCEEDS(((PFN_cuMemcpy_v7000_ptds)copy)(0, 0, 0));
    CHECK(cudasim_calls("cuMemcpy_ptds") == before + 1);
    return through(cuGetProcAddress, name, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
}

static const struct {
    const char *name;
    void *(*find)(const char *name);
} ROUTES[] = {
    {"linked", linked},
    {"dlsym", by_dlsym},
    {"default", by_default},
    {"lookup_v1", by_lookup_v1},
    {"lookup_v2", by_lookup_v2},
    {"lookup_of_lookup", by_lookup_of_lookup},
    {"per_thread", by_per_thread_lookup},
    {NULL, NULL},
};

int main(int count, char **arguments) {
    CHECK(count == 2);
    int route = 0;
    while (ROUTES[route].name && strcmp(ROUTES[route].name, arguments[1]) != 0)
        route++;
    CHECK(ROUTES[route].name);

    USE_PRIMARY_CONTEXT();
    PFN_cuMemAlloc_v3020 allocate = ROUTES[route].find("cuMemAlloc");
    PFN_cuMemFree_v3020 release = ROUTES[route].find("cuMemFree");
    for (int i = 0; i < 100; i++) {
        CUdeviceptr block;
        SUCCEEDS(allocate(&block, MIB));
        SUCCEEDS(release(block));
    }
    printf("%" PRIu64 " driver allocations\n", cudasim_stat(0, "allocations"));
    return 0;
}
