/* The three functions that give a program its devices, and so every other Metal object. */
#include <errno.h>

#include "os/os.h"
#include "shim/backends/metal/metal.h"
#include "shim/init.h"

#ifdef __APPLE__
/* dyld sends every other image's use of `original` to `replacement`, dlsym's answers included. */
#define HOOK(name, ...)                                                                            \
    static id hook_##name(__VA_ARGS__);                                                            \
    __attribute__((used, section("__DATA,__interpose"))) static const struct {                     \
        const void *replacement, *original;                                                        \
    } interpose_##name = {hook_##name, name};                                                      \
    static id hook_##name(__VA_ARGS__)
#else
/* The same source is tested on Linux, where an export does the interposing. */
#include <dlfcn.h>
#define HOOK(name, ...) OS_EXPORT id name(__VA_ARGS__)
#endif

static id adopt(id device, const void *caller) {
    int saved_errno = errno;
    init_registry();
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
