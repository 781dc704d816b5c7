/* A stand-in for the few NVML functions that PyTorch binds. It counts the cards, and knows of no
 * processes, NVLink or fabric. Like the real one, it does not initialise the driver. */
#include <stdlib.h>

enum {
    SUCCESS = 0,
    INVALID_ARGUMENT = 2,
    NOT_SUPPORTED = 3,
};

static char card;

int nvmlInit_v2(void) {
    return SUCCESS;
}

int nvmlInit(void) {
    return SUCCESS;
}

int nvmlShutdown(void) {
    return SUCCESS;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    const char *text = getenv("CUDASIM_DEVICES");
    *count = text && *text ? (unsigned)strtoul(text, NULL, 10) : 1;
    return SUCCESS;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, void **device) {
    *device = &card;
    return bus_id ? SUCCESS : INVALID_ARGUMENT;
}

int nvmlDeviceGetComputeRunningProcesses(void *device, unsigned *count, void *processes) {
    (void)device, (void)processes;
    *count = 0;
    return SUCCESS;
}

#define UNSUPPORTED(name)                                                                          \
    int name(void) {                                                                               \
        return NOT_SUPPORTED;                                                                      \
    }

UNSUPPORTED(nvmlDeviceGetGpuFabricInfoV)
UNSUPPORTED(nvmlDeviceGetNvLinkRemoteDeviceType)
UNSUPPORTED(nvmlDeviceGetNvLinkRemotePciInfo_v2)
UNSUPPORTED(nvmlSystemGetCudaDriverVersion_v2)
