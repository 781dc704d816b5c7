/* The GPU's own loads and stores. They reach device addresses and pinned host memory. */
#include "tests/sim/driver/sim.h"

static CUresult check(bool is_allowed, CUdeviceptr address, size_t size) {
    if (!is_allowed)
        return CUDA_ERROR_ILLEGAL_ADDRESS;
    return (address & (size - 1)) == 0 ? CUDA_SUCCESS : CUDA_ERROR_MISALIGNED_ADDRESS;
}

/* The CPU may be using a flag in host memory at the same moment. */
static bool is_host_word(CUdeviceptr address, size_t size) {
    return size >= sizeof(uint32_t) && !region_is_device_address(address);
}

CUresult word_load(CUcontext by, CUdeviceptr address, size_t size, uint64_t *value) {
    TRY(check(region_is_reachable(by, address, size), address, size));
    *value = 0;
    if (!is_host_word(address, size))
        region_read(address, value, size);
    else if (size == sizeof(uint32_t))
        *value = __atomic_load_n((uint32_t *)address, __ATOMIC_ACQUIRE);
    else
        *value = __atomic_load_n((uint64_t *)address, __ATOMIC_ACQUIRE);
    return CUDA_SUCCESS;
}

CUresult word_store(CUcontext by, CUdeviceptr address, size_t size, uint64_t value) {
    TRY(check(region_is_writable(by, address, size), address, size));
    if (!is_host_word(address, size))
        region_write(address, &value, size);
    else if (size == sizeof(uint32_t))
        __atomic_store_n((uint32_t *)address, (uint32_t)value, __ATOMIC_RELEASE);
    else
        __atomic_store_n((uint64_t *)address, value, __ATOMIC_RELEASE);
    return CUDA_SUCCESS;
}
