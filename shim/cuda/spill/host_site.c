#include "shim/cuda/spill/host_site.h"

#include "shim/accounts.h"
#include "shim/config.h"
#include "shim/cuda/backend.h"
#include "shim/cuda/devices.h"
#include "shim/cuda/driver.h"
#include "shim/cuda/spill/backing.h"
#include "shim/os/linux.h"

static uint64_t granule_at(CUmemLocation location) {
    CUmemAllocationProp properties = backing_properties(location);
    size_t bytes = 0;
    DRIVER_CALL(cuMemGetAllocationGranularity, &bytes, &properties,
                CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    return bytes;
}

/* No attribute settles it: older drivers have none, and a container may forbid the NUMA calls that
 * the driver makes. */
static bool try_host(int device, CUmemLocation host, struct ability *ability) {
    uint64_t on_device = granule_at((CUmemLocation){CU_MEM_LOCATION_TYPE_DEVICE, device});
    uint64_t on_host = granule_at(host);
    if (on_device == 0 || on_host == 0)
        return false;
    *ability = (struct ability){units_round_up(units_round_up(DEVICE_PAGE, on_device), on_host),
                                .host = host};
    CUmemAllocationProp properties = backing_properties(host);
    CUmemGenericAllocationHandle handle = 0;
    CUresult result = DRIVER_CALL(cuMemCreate, &handle, on_host, &properties, 0);
    if (result == CUDA_SUCCESS)
        INSIST(result, DRIVER_CALL(cuMemRelease, handle));
    return result == CUDA_SUCCESS;
}

static bool find_host(int device, struct ability *ability) {
    int nearest_node = devices_attribute(device, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID);
    CUmemLocation node = {CU_MEM_LOCATION_TYPE_HOST_NUMA, nearest_node > 0 ? nearest_node : 0};
    return try_host(device, node, ability) ||
           try_host(device, (CUmemLocation){CU_MEM_LOCATION_TYPE_HOST}, ability);
}

uint64_t host_site_apply_limit(void) {
    uint64_t limit_bytes = units_share_of(config()->spill_limit, os_host_memory_bytes());
    if (limit_bytes != UNLIMITED && limit_bytes > os_host_memory_bytes())
        LOG_ONCE(LOG_WARN, "setting",
                 "VRAMGOV_SPILL_LIMIT is %s, but this process can have only %s",
                 units_size(limit_bytes).text, units_size(os_host_memory_bytes()).text);
    accounts_limit_spill(limit_bytes);
    return limit_bytes;
}

const char *host_site_examine(int device, struct ability *ability) {
    if (devices_attribute(device, CU_DEVICE_ATTRIBUTE_INTEGRATED) > 0)
        return "it shares the host's memory, so spilling would free nothing";
    if (!driver()->cuCtxRecordEvent)
        return "the driver is older than CUDA 12.5";
    if (!find_host(device, ability))
        return "the driver gives no host memory that can be mapped in place of the device's";
    return host_site_apply_limit() < ability->granule_bytes
               ? "VRAMGOV_SPILL_LIMIT has no room for one block"
               : NULL;
}
