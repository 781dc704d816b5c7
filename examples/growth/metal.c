#include <objc/runtime.h>
#include <stdio.h>
#include <stdlib.h>

#include "examples/growth/gpu.h"

id MTLCreateSystemDefaultDevice(void);
void *objc_autoreleasePoolPush(void);
void objc_autoreleasePoolPop(void *pool);

static id device, queue;

/* [object name:argument ...:0] */
static uintptr_t send_with(id object, const char *name, uintptr_t argument) {
    SEL selector = sel_registerName(name);
    uintptr_t (*method)(id, SEL, uintptr_t, uintptr_t) =
        (void *)class_getMethodImplementation(object_getClass(object), selector);
    return method(object, selector, argument, 0);
}

static uintptr_t send_to(id object, const char *name) {
    return send_with(object, name, 0);
}

const char *gpu_open(void) {
    device = MTLCreateSystemDefaultDevice();
    if (!device) {
        fputs("growth: there is no Metal device\n", stderr);
        exit(EXIT_FAILURE);
    }
    queue = (id)send_to(device, "newCommandQueue");
    return (const char *)send_to((id)send_to(device, "name"), "UTF8String");
}

gpu_memory gpu_allocate(size_t size) {
    return send_with(device, "newBufferWithLength:options:", size);
}

void gpu_free(gpu_memory memory) {
    send_to((id)memory, "release");
}

/* The command buffer is empty: the failure is about memory, not about what is computed in it. */
void gpu_compute(gpu_memory memory, size_t size) {
    (void)memory, (void)size;
    void *pool = objc_autoreleasePoolPush();
    id commands = (id)send_to(queue, "commandBuffer");
    send_to(commands, "commit");
    send_to(commands, "waitUntilCompleted");
    objc_autoreleasePoolPop(pool);
}

long long gpu_used_bytes(void) {
    return (long long)send_to(device, "currentAllocatedSize");
}
