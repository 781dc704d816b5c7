/* A driver with two cards that goes wrong as TROUBLE says: in cuInit, or on the first card. */
#include <cuda.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *trouble(void) {
    const char *text = getenv("TROUBLE");
    return text ? text : "";
}

static void crash_if(const char *word) {
    if (strcmp(trouble(), word) == 0)
        raise(SIGKILL); /* which leaves no core file */
}

CUresult cuInit(unsigned flags) {
    (void)flags;
    crash_if("crash-at-start");
    return (CUresult)strtol(trouble(), NULL, 10);
}

CUresult cuDeviceGetCount(int *count) {
    *count = 2;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    *device = ordinal;
    if (ordinal == 0)
        crash_if("crash");
    while (ordinal == 0 && strcmp(trouble(), "hang") == 0)
        pause();
    return CUDA_ERROR_DEVICE_UNAVAILABLE;
}
