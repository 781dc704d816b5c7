/* The child's side of probe.h. Its one allocation makes the preloaded library test the device. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/units.h"
#include "base/uuid.h"
#include "cli/command.h"
#include "cli/doctor/probe.h"

/* The command is built without NVIDIA's headers. */
enum {
    ERROR_STUB_LIBRARY = 34,
    ERROR_NO_DEVICE = 100,
    ERROR_NOT_FOUND = 500,
};

static void *driver;
static const char *last_function;
static int last_error;

static void *find(const char *name) {
    last_function = name;
    last_error = ERROR_NOT_FOUND;
    return dlsym(driver, name);
}

#define SUCCEEDS(name, parameters, ...)                                                            \
    (find(#name) && (last_error = ((int(*) parameters)find(#name))(__VA_ARGS__)) == 0)

static void tell_failure(const char *start) {
    int (*name_error)(int, const char **) = dlsym(driver, "cuGetErrorName");
    const char *name = NULL;
    if (name_error)
        name_error(last_error, &name);
    printf("%s%s gave error %d (%s)\n", start, last_function, last_error, name ? name : "unnamed");
}

static void describe(int device) {
    char uuid[16];
    size_t bytes;
    /* Only the second variant tells the instances of a MIG card apart. */
    if ((SUCCEEDS(cuDeviceGetUuid_v2, (char *, int), uuid, device) ||
         SUCCEEDS(cuDeviceGetUuid, (char *, int), uuid, device)) &&
        SUCCEEDS(cuDeviceTotalMem_v2, (size_t *, int), &bytes, device))
        printf(PROBE_CARD "%d %s %zu\n", device, uuid_of_bytes(uuid).digits, bytes);
}

static bool start_driver(void) {
    driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (!driver) {
        printf(PROBE_NO_GPU "%s\n", dlerror());
        return false;
    }
    int count = 0;
    if (SUCCEEDS(cuInit, (unsigned), 0) && SUCCEEDS(cuDeviceGetCount, (int *), &count)) {
        printf(count > 0 ? PROBE_COUNT "%d\n" : PROBE_NO_GPU "the driver counts %d\n", count);
        for (int device = 0; device < count; device++)
            describe(device);
        return count > 0;
    }
    bool is_absent = last_error == ERROR_NO_DEVICE || last_error == ERROR_STUB_LIBRARY;
    tell_failure(is_absent ? PROBE_NO_GPU : PROBE_DRIVER_FAILS);
    return false;
}

static bool allocate_on(int ordinal) {
    int device;
    char name[128] = "";
    void *context;
    unsigned long long block;
    if (!SUCCEEDS(cuDeviceGet, (int *, int), &device, ordinal) ||
        !SUCCEEDS(cuDeviceGetName, (char *, int, int), name, sizeof name - 1, device))
        return false;
    printf(PROBE_NAME "%s\n", name);
    return SUCCEEDS(cuDevicePrimaryCtxRetain, (void **, int), &context, device) &&
           SUCCEEDS(cuCtxSetCurrent, (void *), context) &&
           SUCCEEDS(cuMemAlloc_v2, (unsigned long long *, size_t), &block, 2 * MIB);
}

enum status probe_command(int count, char **arguments) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (count < 2 || !dlopen(arguments[1], RTLD_LAZY | RTLD_NOLOAD))
        return STATUS_FAILED;
    puts(PROBE_LOADED);
    int ordinal;
    if (count > 2 &&
        text_parse_index((struct span){arguments[2], strlen(arguments[2])}, INT32_MAX, &ordinal) &&
        start_driver() && !allocate_on(ordinal))
        tell_failure(PROBE_DEVICE_FAILS);
    _exit(STATUS_OK); /* without the library's summary */
}
