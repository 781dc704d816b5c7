/* Prints the nanoseconds that the fastest of many runs of launches took for each launch. The
 * kernel has three pointers to three large blocks, and a struct of 128 bytes. */
#include <cuda.h>
#include <time.h>

#include "tests/preload/programs/check.h"

enum {
    RUNS = 2000,
    LAUNCHES = 200,
};

static const char PTX[] = ".version 6.0\n.target sm_52\n.address_size 64\n"
                          ".visible .entry rest(.param .u64 a, .param .u64 b, .param .u64 c,"
                          " .param .align 8 .b8 shape[128])\n{\nret;\n}\n";

static double now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static double time_launches(CUfunction kernel, void **arguments) {
    double start_ns = now_ns();
    for (int i = 0; i < LAUNCHES; i++)
        SUCCEEDS(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, arguments, NULL));
    double each_ns = (now_ns() - start_ns) / LAUNCHES;
    SUCCEEDS(cuCtxSynchronize());
    return each_ns;
}

int main(void) {
    USE_PRIMARY_CONTEXT();
    CUmodule module;
    CUfunction kernel;
    CUdeviceptr blocks[3];
    char shape[128] = {0};
    SUCCEEDS(cuModuleLoadData(&module, PTX));
    SUCCEEDS(cuModuleGetFunction(&kernel, module, "rest"));
    for (int i = 0; i < 3; i++)
        SUCCEEDS(cuMemAlloc(&blocks[i], 20 * MIB));

    double fastest_ns = 1e9;
    for (int run = 0; run < RUNS; run++) {
        double ns = time_launches(kernel, (void *[]){&blocks[0], &blocks[1], &blocks[2], shape});
        fastest_ns = ns < fastest_ns ? ns : fastest_ns;
    }
    printf("%.1f\n", fastest_ns);
    return 0;
}
