/* Loaded with RTLD_DEEPBIND, its calls go past every preload, to the C library and the driver. */
#include <cuda.h>

#include "tests/support/programs/check.h"

void *plugin_malloc(size_t size) {
    return malloc(size);
}

void plugin_free(void *block) {
    free(block);
}

CUdeviceptr plugin_allocate_on_device(size_t size) {
    CHECK(strcmp(library_of((void *)cuMemAlloc), "libcuda.so.1") == 0);
    CUdeviceptr block;
    SUCCEEDS(cuMemAlloc(&block, size));
    return block;
}

void plugin_free_on_device(CUdeviceptr block) {
    SUCCEEDS(cuMemFree(block));
}
