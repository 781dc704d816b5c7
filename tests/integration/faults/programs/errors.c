/* Checks dlerror after each step at which vramgov makes lookups of its own that fail. The driver
 * must be too old for cuMemAllocAsync. */
#include <cuda.h>

#include "tests/support/programs/check.h"

int main(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    CHECK(dlsym(driver, "cuMemAlloc_v2") && !dlerror());

    void *handles[] = {driver, RTLD_DEFAULT, RTLD_NEXT};
    for (size_t i = 0; i < sizeof handles / sizeof *handles; i++) {
        CHECK(!dlsym(handles[i], "cuMemAllocAsync"));
        const char *message = dlerror();
        CHECK(message && strstr(message, "cuMemAllocAsync") && !dlerror());
        CHECK(dlsym(handles[i], "cuMemFree_v2") && !dlerror());
    }

    CUdeviceptr block;
    USE_PRIMARY_CONTEXT();
    CHECK(!dlerror());
    SUCCEEDS(cuMemAlloc(&block, MIB)); /* looks for frameworks */
    CHECK(!dlerror());
    SUCCEEDS(cuMemFree(block));
    CHECK(!dlerror());
    return 0;
}
