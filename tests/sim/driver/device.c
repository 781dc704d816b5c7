/* The cards: what they are, and the books of their memory. */
#include <stdio.h>

#include "tests/sim/cudasim.h"
#include "tests/sim/driver/entry.h"

static int device_count; /* 0 before cuInit */
static uint64_t capacity;

static struct { uint64_t used, peak, allocations; } books[MOST_DEVICES];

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
