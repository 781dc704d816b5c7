#include "shim/metal/devices.h"

#include <pthread.h>

#include "shim/config.h"
#include "shim/log.h"
#include "shim/metal/patch.h"

/* Only grows, so it is read without the lock. */
static struct device devices[16];
static atomic_size_t device_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct device *known(id object) {
    for (size_t i = 0, count = device_count; i < count; i++)
        if (devices[i].object == object)
            return &devices[i];
    return NULL;
}

struct device *devices_find(id object) {
    struct device *device = known(object);
    if (device)
        return device;
    uint64_t working_set = patch_send_unhooked(object, "recommendedMaxWorkingSetSize");
    uint64_t limit = units_share_of(config()->limit, working_set);
    pthread_mutex_lock(&lock);
    if (!known(object) && device_count < COUNT_OF(devices)) {
        devices[device_count] =
            (struct device){object, limit, limit < working_set ? limit : working_set};
        device_count++;
    }
    pthread_mutex_unlock(&lock);
    device = known(object);
    if (!device)
        LOG_ONCE(LOG_WARN, "fault", "too many Metal devices: some are not governed");
    return device;
}

uint64_t devices_smallest_working_set(void) {
    uint64_t bytes = UNLIMITED;
    for (size_t i = 0, count = device_count; i < count; i++)
        if (devices[i].working_set_bytes < bytes)
            bytes = devices[i].working_set_bytes;
    return bytes;
}

uint64_t devices_try_charge(struct device *device, uint64_t bytes) {
    uint64_t before = device->charged_bytes, after;
    do {
        if (__builtin_add_overflow(before, bytes, &after))
            return bytes;
        if (bytes > 0 && after > device->limit_bytes)
            return after - device->limit_bytes;
    } while (!atomic_compare_exchange_weak(&device->charged_bytes, &before, after));
    return 0;
}

void devices_charge(struct device *device, uint64_t bytes) {
    device->charged_bytes += bytes;
}

void devices_refund(struct device *device, uint64_t bytes) {
    device->charged_bytes -= bytes;
}
