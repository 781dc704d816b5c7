/* Uses the simulated GPU, leaves one block live and one cached, and idles until stdin ends. */
#include <cuda.h>

#include "tests/support/programs/check.h"

int main(void) {
    CUcontext context;
    CUdeviceptr live, freed;
    SUCCEEDS(cuInit(0));
    SUCCEEDS(cuDevicePrimaryCtxRetain(&context, 0));
    SUCCEEDS(cuCtxSetCurrent(context));
    SUCCEEDS(cuMemAlloc(&live, 8 * MIB));
    SUCCEEDS(cuMemAlloc(&freed, 8 * MIB));
    SUCCEEDS(cuMemsetD8(live, 1, MIB));
    SUCCEEDS(cuMemFree(freed));
    return getchar() != EOF;
}
