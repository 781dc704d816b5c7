/* Which device, and so which account, a call is about. Each function that gives an account has
 * opened it. Their errors are the driver's. */
#include <stdint.h>

#include "base/compiler.h"
#include "base/uuid.h"
#include "config/settings.h"
#include "policy/budget.h"
#include "shim/backends/cuda/driver/api.h"
#include "shim/backends/cuda/driver/driver.h"
#include "shim/backends/cuda/hooks.h"
#include "shim/core/accounts.h"
#include "shim/core/lifecycle.h"
#include "shim/runtime/config.h"
#include "shim/runtime/log.h"

enum {
    LOCATION_LOCALITY_DOMAIN = 6 /* part of a device; later headers have it */
};

static CUresult read_uuid(CUdevice device, struct uuid *out) {
    CUuuid uuid;
    /* Only the second variant tells the instances of a MIG card apart. */
    RETURN_IF_FAILED(driver()->cuDeviceGetUuid_v2 ? driver()->cuDeviceGetUuid_v2(&uuid, device)
                                                  : DRIVER_CALL(cuDeviceGetUuid, &uuid, device));
    *out = uuid_of_bytes(uuid.bytes);
    return CUDA_SUCCESS;
}

int devices_list(struct uuid *uuids) {
    int count = 0;
    if (DRIVER_CALL(cuDeviceGetCount, &count) != CUDA_SUCCESS)
        return 0;
    count = count < MAX_DEVICES ? count : MAX_DEVICES;
    for (int device = 0; device < count; device++)
        if (read_uuid(device, &uuids[device]) != CUDA_SUCCESS)
            return 0;
    return count;
}

void devices_check_limits(CUdevice device) {
    struct uuid unused;
    if (lifecycle_limits_need_checking() && read_uuid(device, &unused) == CUDA_SUCCESS)
        lifecycle_check_limits(&CUDA_BACKEND);
}

static void report(enum log_level level, const char *message) {
    LOG(level, "setting", "%s", message);
}

int devices_attribute(CUdevice device, CUdevice_attribute attribute) {
    int value = -1;
    return DRIVER_CALL(cuDeviceGetAttribute, &value, attribute, device) == CUDA_SUCCESS ? value
                                                                                        : -1;
}

COLD static CUresult open_account(CUdevice device) {
    size_t capacity_bytes = 0;
    struct uuid uuid;
    RETURN_IF_FAILED(DRIVER_CALL(cuDeviceTotalMem_v2, &capacity_bytes, device));
    RETURN_IF_FAILED(read_uuid(device, &uuid));
    if (accounts_open(device, &uuid, capacity_bytes))
        settings_check_card(config(), device, &uuid, capacity_bytes, report);
    return CUDA_SUCCESS;
}

CUresult devices_open(CUdevice device) {
    if (!devices_in_range(device))
        return CUDA_ERROR_INVALID_DEVICE;
    return accounts_is_open(device) ? CUDA_SUCCESS : open_account(device);
}

CUresult devices_of_thread(struct device_context *place) {
    RETURN_IF_FAILED(DRIVER_CALL(cuCtxGetCurrent, &place->context));
    RETURN_IF_FAILED(DRIVER_CALL(cuCtxGetDevice, &place->device));
    place->context = green_owner_of(place->context);
    return devices_open(place->device);
}

CUresult devices_of_context(CUcontext context, struct device_context *place) {
    RETURN_IF_FAILED(contexts_push(context));
    CUresult result = devices_of_thread(place);
    contexts_pop();
    return result;
}

CUresult devices_of_stream(CUstream stream, struct device_context *place) {
    CUcontext context = NULL;
    bool is_default = !stream || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
    if (!is_default)
        RETURN_IF_FAILED(DRIVER_CALL(cuStreamGetCtx, stream, &context));
    return is_default || context == contexts_current() ? devices_of_thread(place)
                                                       : devices_of_context(context, place);
}

static bool enter_if_on(CUcontext context, int device) {
    CUdevice current = -1;
    if (!context || contexts_push(context) != CUDA_SUCCESS)
        return false;
    if (DRIVER_CALL(cuCtxGetDevice, &current) == CUDA_SUCCESS && current == device)
        return true;
    contexts_pop();
    return false;
}

bool devices_enter(int device) {
    if (enter_if_on(contexts_last_used(), device))
        return true;
    struct context_list list;
    size_t count = contexts_list(&list) == CUDA_SUCCESS ? list.count : 0;
    for (size_t i = 0; i < count; i++)
        if (enter_if_on(list.items[i], device))
            return true;
    return false;
}

CUresult devices_of_location(CUmemLocation location, int *account) {
    switch ((int)location.type) {
    case CU_MEM_LOCATION_TYPE_DEVICE:
        return devices_open(*account = location.id);
    case LOCATION_LOCALITY_DOMAIN:
        return devices_open(*account = location.id & 0xff);
    case CU_MEM_LOCATION_TYPE_HOST:
    case CU_MEM_LOCATION_TYPE_HOST_NUMA:
    case CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT:
        *account = ACCOUNT_PINNED;
        return CUDA_SUCCESS;
    default:
        *account = ANY_DEVICE;
        return CUDA_SUCCESS;
    }
}
