/* The three functions that give a program its devices, and so every other Metal object. */
#include <errno.h>

#include "base/units.h"
#include "base/uuid.h"
#include "os/os.h"
#include "policy/budget.h"
#include "shim/backends/metal/metal.h"

#ifdef __APPLE__
/* dyld sends every other image's use of the second to the first, dlsym's answers included. */
#define HOOK(name, ...)                                                                            \
    static id hook_##name(__VA_ARGS__);                                                            \
    __attribute__((used, section("__DATA,__interpose"))) static const struct {                     \
        const void *replacement, *original;                                                        \
    } interpose_##name = {hook_##name, name};                                                      \
    static id hook_##name(__VA_ARGS__)
#define REAL(name) name
#else
/* The same source is tested on Linux, where an export does the interposing. */
#include <dlfcn.h>
#define HOOK(name, ...) OS_EXPORT id name(__VA_ARGS__)
#define REAL(name) ((__typeof__(&name))os_symbol(RTLD_NEXT, #name))
#endif

int metal_list_devices(struct uuid *uuids) {
    (void)uuids;
    id array = REAL(MTLCopyAllDevices)();
    if (!array)
        return 0;
    uint64_t count = send_to(array, "count");
    send_to(array, "release");
    return (int)min_u64(count, MAX_DEVICES);
}

static id adopt(id device, const void *caller) {
    int saved_errno = errno;
    if (device)
        metal_adopt_device(device, caller);
    errno = saved_errno;
    return device;
}

static id adopt_each(id array, const void *caller) {
    for (uintptr_t i = 0; array && i < send_to(array, "count"); i++)
        adopt((id)send_with(array, "objectAtIndex:", i), caller);
    return array;
}

HOOK(MTLCreateSystemDefaultDevice, void) {
    return adopt(REAL(MTLCreateSystemDefaultDevice)(), __builtin_return_address(0));
}

HOOK(MTLCopyAllDevices, void) {
    return adopt_each(REAL(MTLCopyAllDevices)(), __builtin_return_address(0));
}

HOOK(MTLCopyAllDevicesWithObserver, id *observer, void *handler) {
    return adopt_each(REAL(MTLCopyAllDevicesWithObserver)(observer, handler),
                      __builtin_return_address(0));
}
