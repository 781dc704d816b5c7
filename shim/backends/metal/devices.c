/* The devices, numbered in the order in which the program is given them. */
#include <pthread.h>
#include <stdatomic.h>

#include "base/units.h"
#include "base/uuid.h"
#include "config/settings.h"
#include "shim/backends/metal/metal.h"
#include "shim/core/accounts.h"
#include "shim/runtime/log.h"

/* Only grows, so it is read without the lock. */
static struct metal_device devices[16];
static atomic_size_t device_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct metal_device *known(id object) {
    for (size_t i = 0, count = device_count; i < count; i++)
        if (devices[i].object == object)
            return &devices[i];
    return NULL;
}

static void add(id object, uint64_t working_set) {
    static const struct uuid NONE; /* Metal has no UUIDs */
    int index = (int)device_count;
    accounts_open(index, &NONE, working_set);
    uint64_t limit = accounts_read(index).budget.limit_bytes;
    devices[index] = (struct metal_device){object, index, min_u64(limit, working_set)};
    device_count++;
}

struct metal_device *metal_device_of(id object) {
    struct metal_device *device = known(object);
    if (device)
        return device;
    uint64_t working_set = patch_send_unhooked(object, "recommendedMaxWorkingSetSize");
    pthread_mutex_lock(&lock);
    if (!known(object) && device_count < COUNT_OF(devices))
        add(object, working_set);
    pthread_mutex_unlock(&lock);
    device = known(object);
    if (!device)
        LOG_ONCE(LOG_WARN, "fault", "too many Metal devices: some are not governed");
    return device;
}

uint64_t metal_smallest_working_set(void) {
    uint64_t bytes = UNLIMITED;
    for (size_t i = 0, count = device_count; i < count; i++)
        if (devices[i].working_set_bytes < bytes)
            bytes = devices[i].working_set_bytes;
    return bytes;
}
