/* Allocates and frees on the quick driver, so that nearly all its time is spent in vramgov, until a
 * signal handler calls exit. That is not safe by POSIX, but servers do it. */
#include <signal.h>
#include <unistd.h>

#include "tests/support/programs/check.h"
#include "tests/support/programs/quick_driver.h"

static void end(int number) {
    exit(number); // NOLINT(bugprone-signal-handler,cert-msc54-cpp,cert-sig30-c)
}

int main(void) {
    CUcontext context;
    SUCCEEDS(cuInit(0));
    SUCCEEDS(cuDevicePrimaryCtxRetain(&context, 0));
    SUCCEEDS(cuCtxSetCurrent(context));
    quick_driver_take_over_memory();
    signal(SIGALRM, end);
    for (long pairs = 0;; pairs++) {
        CUdeviceptr block;
        SUCCEEDS(cuMemAlloc(&block, 2 * MIB));
        SUCCEEDS(cuMemFree(block));
        if (pairs == 100)
            ualarm(2000, 0);
    }
}
