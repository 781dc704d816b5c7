/* A driver with two cards that goes wrong as TROUBLE says: in cuInit, or on the first card. */
#include <cuda.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void meet_trouble(const char *crash, const char *hang) {
    const char *trouble = getenv("TROUBLE");
    if (trouble && strcmp(trouble, crash) == 0)
        raise(SIGKILL); /* which leaves no core file */
    while (trouble && strcmp(trouble, hang) == 0)
        pause();
}

CUresult cuInit(unsigned flags) {
    (void)flags;
    meet_trouble("crash-at-start", "hang-at-start");
    const char *trouble = getenv("TROUBLE");
    return trouble ? (CUresult)strtol(trouble, NULL, 10) : CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    *count = 2;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    *device = ordinal;
    if (ordinal == 0)
        meet_trouble("crash", "hang");
    return CUDA_ERROR_DEVICE_UNAVAILABLE;
}
