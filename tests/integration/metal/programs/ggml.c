/* The calls to Metal that these functions of ggml make, under their real names. */
#include <objc/runtime.h>
#include <stdint.h>

#define NO_COPY "newBufferWithBytesNoCopy:length:options:deallocator:"

/* The method must see the named function as its caller: this is always inlined, and the volatile
 * result rules out a tail call. */
__attribute__((always_inline)) static inline uintptr_t send(id device, const char *name,
                                                            uintptr_t address, uintptr_t size) {
    SEL selector = sel_registerName(name);
    uintptr_t (*method)(id, SEL, uintptr_t, uintptr_t, uintptr_t, uintptr_t) =
        (void *)class_getMethodImplementation(object_getClass(device), selector);
    volatile uintptr_t result = method(device, selector, address, size, 0, 0);
    return result;
}

uintptr_t ggml_metal_buffer_map(id device, uintptr_t address, uintptr_t size) {
    uintptr_t page = 4096;
    return send(device, NO_COPY, address, (size + page - 1) / page * page);
}

uintptr_t ggml_metal_get_tensor_async(id device, uintptr_t address, uintptr_t size) {
    return send(device, NO_COPY, address, size);
}

uintptr_t ggml_metal_set_tensor_async(id device, uintptr_t address, uintptr_t size) {
    return send(device, "newBufferWithBytes:length:options:", address, size);
}

/* The free bytes. */
uintptr_t ggml_metal_device_get_memory(id device) {
    return send(device, "recommendedMaxWorkingSetSize", 0, 0) -
           send(device, "currentAllocatedSize", 0, 0);
}
