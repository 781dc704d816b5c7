/* The few parts of Apple's API that the back end uses, without Objective-C or the SDK. */
#pragma once

#include <objc/runtime.h>
#include <stddef.h>
#include <stdint.h>

id MTLCreateSystemDefaultDevice(void);
id MTLCopyAllDevices(void);
id MTLCopyAllDevicesWithObserver(id *observer, void *handler);

/* What @autoreleasepool compiles to. */
void *objc_autoreleasePoolPush(void);
void objc_autoreleasePoolPop(void *pool);

int sysctlbyname(const char *name, void *value, size_t *size, void *new_value, size_t new_size);

/* Every method here takes up to four integers or pointers, and returns one or nothing. These all
 * travel in registers, where a spare one does no harm, so one type serves for all. */
typedef uintptr_t method_fn(id self, SEL selector, uintptr_t, uintptr_t, uintptr_t, uintptr_t);

static inline uintptr_t send_with(id object, const char *name, uintptr_t argument) {
    SEL selector = sel_registerName(name);
    void *method = class_getMethodImplementation(object_getClass(object), selector);
    return ((method_fn *)method)(object, selector, argument, 0, 0, 0);
}

static inline uintptr_t send_to(id object, const char *name) {
    return send_with(object, name, 0);
}
