#include "tests/sim/runtime/runtime.h"

cudaError_t cudaGetDeviceCount(int *count) {
    return runtime_finish(DRIVER(cuDeviceGetCount, 2000)(count));
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device) {
    return runtime_finish(
        DRIVER(cuDeviceGetAttribute, 2000)(value, (CUdevice_attribute)attribute, device));
}

static int attribute_of(int device, enum cudaDeviceAttr attribute) {
    int value = 0;
    cudaDeviceGetAttribute(&value, attribute, device);
    return value;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *out, int device) {
#define ATTRIBUTE(name) attribute_of(device, cudaDevAttr##name)
    *out = (struct cudaDeviceProp){
        .major = ATTRIBUTE(ComputeCapabilityMajor),
        .minor = ATTRIBUTE(ComputeCapabilityMinor),
        .multiProcessorCount = ATTRIBUTE(MultiProcessorCount),
        .warpSize = ATTRIBUTE(WarpSize),
        .maxThreadsPerBlock = ATTRIBUTE(MaxThreadsPerBlock),
        .maxThreadsPerMultiProcessor = ATTRIBUTE(MaxThreadsPerMultiProcessor),
        .maxBlocksPerMultiProcessor = ATTRIBUTE(MaxBlocksPerMultiprocessor),
        .maxThreadsDim = {ATTRIBUTE(MaxBlockDimX), ATTRIBUTE(MaxBlockDimY),
                          ATTRIBUTE(MaxBlockDimZ)},
        .maxGridSize = {ATTRIBUTE(MaxGridDimX), ATTRIBUTE(MaxGridDimY), ATTRIBUTE(MaxGridDimZ)},
        .regsPerBlock = ATTRIBUTE(MaxRegistersPerBlock),
        .regsPerMultiprocessor = ATTRIBUTE(MaxRegistersPerMultiprocessor),
        .sharedMemPerBlock = (size_t)ATTRIBUTE(MaxSharedMemoryPerBlock),
        .sharedMemPerBlockOptin = (size_t)ATTRIBUTE(MaxSharedMemoryPerBlockOptin),
        .sharedMemPerMultiprocessor = (size_t)ATTRIBUTE(MaxSharedMemoryPerMultiprocessor),
        .l2CacheSize = ATTRIBUTE(L2CacheSize),
        .pciDomainID = ATTRIBUTE(PciDomainId),
        .pciBusID = ATTRIBUTE(PciBusId),
        .pciDeviceID = ATTRIBUTE(PciDeviceId),
        .unifiedAddressing = ATTRIBUTE(UnifiedAddressing),
        .memoryPoolsSupported = ATTRIBUTE(MemoryPoolsSupported),
    };
    DRIVER(cuDeviceGetName, 2000)(out->name, sizeof out->name, device);
    DRIVER(cuDeviceGetUuid, 11040)(&out->uuid, device);
    return runtime_finish(DRIVER(cuDeviceTotalMem, 3020)(&out->totalGlobalMem, device));
}

cudaError_t cudaDeviceCanAccessPeer(int *can, int device, int peer) {
    return runtime_finish(DRIVER(cuDeviceCanAccessPeer, 4000)(can, device, peer));
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    return IN_CONTEXT(DRIVER(cuCtxGetStreamPriorityRange, 5050)(least, greatest));
}

cudaError_t cudaDeviceSynchronize(void) {
    return IN_CONTEXT(DRIVER(cuCtxSynchronize, 2000)());
}
