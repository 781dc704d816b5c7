/* The cards: what they are, and the books of their memory. */
#include <stdio.h>

#include "tests/sim/cudasim.h"
#include "tests/sim/driver/entry.h"

static int device_count; /* 0 before cuInit */
static uint64_t capacity;

static struct { uint64_t used, peak, allocations; } books[MOST_DEVICES];

/* A compute capability 8.0 card, which every framework build supports. The rest are 0. */
static const int ATTRIBUTES[CU_DEVICE_ATTRIBUTE_MAX] = {
    [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] = 8,
    [CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT] = 108,
    [CU_DEVICE_ATTRIBUTE_WARP_SIZE] = 32,
    [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = 1024,
    [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR] = 2048,
    [CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR] = 32,
    [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X] = 1024,
    [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y] = 1024,
    [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z] = 64,
    [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X] = INT32_MAX,
    [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y] = 65535,
    [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z] = 65535,
    [CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK] = 65536,
    [CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR] = 65536,
    [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK] = 48 << 10,
    [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN] = 163 << 10,
    [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR] = 164 << 10,
    [CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE] = 40 << 20,
    [CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING] = 1,
    [CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED] = 1,
    [CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED] = 1,
};

bool device_is_initialised(void) {
    return device_count > 0;
}

CUresult device_check(CUdevice device) {
    return device >= 0 && device < device_count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult device_take(CUdevice device, size_t bytes) {
    uint64_t taken = shared_begin(device) + books[device].used;
    bool fits = taken <= capacity && bytes <= capacity - taken;
    if (fits) {
        books[device].used += bytes;
        books[device].allocations++;
    }
    if (books[device].used > books[device].peak)
        books[device].peak = books[device].used;
    shared_end(device, books[device].used);
    return fits ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

void device_give_back(CUdevice device, size_t bytes) {
    shared_begin(device);
    books[device].used -= bytes;
    shared_end(device, books[device].used);
}

static uint64_t stat_named(int device, const char *name) {
    if (strcmp(name, "used") == 0)
        return books[device].used;
    if (strcmp(name, "peak") == 0)
        return books[device].peak;
    if (strcmp(name, "allocations") == 0)
        return books[device].allocations;
    if (strcmp(name, "contexts") == 0)
        return (uint64_t)context_count(device);
    die("there is no statistic %s", name);
}

SIM_EXPORT uint64_t cudasim_stat(int device, const char *name) {
    if (device < 0 || device >= MOST_DEVICES)
        die("there is no device %d", device);
    entry_lock();
    uint64_t value = stat_named(device, name);
    entry_unlock();
    return value;
}

CUresult sim_cuInit(unsigned flags) {
    REQUIRE(flags == 0);
    if (device_is_initialised())
        return CUDA_SUCCESS;
    uint64_t count = option("CUDASIM_DEVICES", 1);
    if (count > MOST_DEVICES)
        die("CUDASIM_DEVICES is at most %d", MOST_DEVICES);
    capacity = option("CUDASIM_MEMORY", 16384 * MEBIBYTE);
    device_count = (int)count;
    return count > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult sim_cuDeviceGetCount(int *count) {
    *count = device_count;
    return CUDA_SUCCESS;
}

CUresult sim_cuDeviceGet(CUdevice *device, int ordinal) {
    TRY(device_check(ordinal));
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult sim_cuDeviceGetName(char *name, int capacity_bytes, CUdevice device) {
    TRY(device_check(device));
    snprintf(name, (size_t)capacity_bytes, "Simulated GPU");
    return CUDA_SUCCESS;
}

CUresult sim_cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
    TRY(device_check(device));
    *uuid = (CUuuid){{'c', 'u', 'd', 'a', 's', 'i', 'm', (char)device}};
    return CUDA_SUCCESS;
}

CUresult sim_cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    TRY(device_check(device));
    REQUIRE(value && attribute > 0);
    *value = attribute < CU_DEVICE_ATTRIBUTE_MAX ? ATTRIBUTES[attribute] : 0;
    return CUDA_SUCCESS;
}

CUresult sim_cuDeviceComputeCapability(int *major, int *minor, CUdevice device) {
    TRY(sim_cuDeviceGetAttribute(major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device));
    return sim_cuDeviceGetAttribute(minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
}

CUresult sim_cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer) {
    TRY(device_check(device));
    TRY(device_check(peer));
    *can = device != peer;
    return CUDA_SUCCESS;
}

CUresult sim_cuDeviceTotalMem_v2(size_t *bytes, CUdevice device) {
    TRY(device_check(device));
    *bytes = capacity;
    return CUDA_SUCCESS;
}

CUresult sim_cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes) {
    CUcontext context;
    TRY(context_current(&context));
    TRY(capture_allows_unsafe_call());
    uint64_t used = books[context->device].used;
    uint64_t taken = shared_begin(context->device) + used;
    shared_end(context->device, used);
    if (free_bytes)
        *free_bytes = taken < capacity ? capacity - taken : 0;
    if (total_bytes)
        *total_bytes = capacity;
    return CUDA_SUCCESS;
}
