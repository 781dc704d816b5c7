/* Calls a function that vramgov has never heard of, with more arguments than there are registers.
 * Prints the word that the kernel has written. */
#include <cuda.h>
#include <cudaTypedefs.h>
#include <dlfcn.h>
#include <stdio.h>

#include "tests/support/programs/check.h"

static const char PTX[] = ".version 6.0\n.target sm_52\n.address_size 64\n"
                          ".visible .entry count(.param .u64 word)\n{\n.reg .b64 %rd<2>;\n"
                          "ld.param.u64 %rd1, [word];\nred.global.add.u32 [%rd1], 1;\nret;\n}\n";

#define CALL(name, type, ...) CHECK(((type)dlsym(driver, name))(__VA_ARGS__) == CUDA_SUCCESS)

int main(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    CUcontext context;
    CUmodule module;
    CUfunction kernel;
    CUdeviceptr word;
    unsigned count = 0;
    CALL("cuInit", PFN_cuInit_v2000, 0);
    CALL("cuCtxCreate_v2", CUresult(*)(CUcontext *, unsigned, CUdevice), &context, 0, 0);
    CALL("cuModuleLoadData", PFN_cuModuleLoadData_v2000, &module, PTX);
    CALL("cuModuleGetFunction", PFN_cuModuleGetFunction_v2000, &kernel, module, "count");
    CALL("cuMemAlloc_v2", PFN_cuMemAlloc_v3020, &word, 4 << 20);
    CALL("cuMemsetD32_v2", PFN_cuMemsetD32_v3020, word, 0, 1);
    CALL("cuLaunchSomethingNew", PFN_cuLaunchKernel_v4000, kernel, 2, 1, 1, 7, 1, 1, 0, NULL,
         (void *[]){&word}, NULL);
    CALL("cuMemcpyDtoH_v2", PFN_cuMemcpyDtoH_v3020, &count, word, sizeof count);
    printf("%u\n", count);
    return 0;
}
