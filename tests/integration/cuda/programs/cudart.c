/* Starts NVIDIA's real runtime, and prints each of its lookups with the function that it now
 * holds. The runtime then gives up, since the simulator has no private driver tables. */
#include <cuda_runtime_api.h>

#include "tests/sim/cudasim.h"
#include "tests/support/programs/check.h"

int main(void) {
    /* Opened first, so that the driver stays when the runtime closes it. */
    const struct cudasim_lookup *(*recorded)(int) =
        dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cudasim_lookup");
    CHECK(recorded);
    int devices;
    cudaGetDeviceCount(&devices);

    const struct cudasim_lookup *lookup;
    for (int i = 0; (lookup = recorded(i)); i++) {
        Dl_info place;
        /* An answer that went to the stack is gone by now. */
        void *function = dladdr(lookup->out, &place) ? *lookup->out : NULL;
        const char *symbol = dladdr(function, &place) && place.dli_sname ? place.dli_sname : "-";
        printf("'%s' %d %d %s %s\n", lookup->name, lookup->version, (int)lookup->flags, symbol,
               library_of(function));
    }
    return 0;
}
