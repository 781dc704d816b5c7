/* The Metal calls that MLX makes, in its order. */
#include <stdio.h>

#include "tests/sim/metal/message.h"
#include "tests/sim/mlx/mlx.h"

id MTLCopyAllDevices(void);
PUBLIC void mlx_submit(void);

enum {
    HEAP_SIZE = 1 << 20,
    SMALL_SIZE = 256,
};

static id device, heap, set, queue;

size_t device_start(void) {
    device = (id)SEND(MTLCopyAllDevices(), "objectAtIndex:", 0);
    if (!device)
        fputs("[metal::Device] No device\n", stderr);
    id descriptor = (id)SEND_0(objc_getClass("MTLResidencySetDescriptor"), "new");
    set = (id)SEND(device, "newResidencySetWithDescriptor:error:", (uintptr_t)descriptor);
    SEND_0(set, "requestResidency");
    size_t working_set = SEND_0(device, "recommendedMaxWorkingSetSize");
    descriptor = (id)SEND_0(objc_getClass("MTLHeapDescriptor"), "new");
    SEND(descriptor, "setSize:", HEAP_SIZE);
    heap = (id)SEND(device, "newHeapWithDescriptor:", (uintptr_t)descriptor);
    queue = (id)SEND_0(device, "newCommandQueue");
    return working_set;
}

void *device_allocate(size_t size) {
    return (void *)SEND(size < SMALL_SIZE ? heap : device, "newBufferWithLength:options:", size);
}

void device_release(void *handle) {
    SEND_0(handle, "release");
}

void device_set_wired(void *handle, bool is_wired) {
    SEND(set, is_wired ? "addAllocation:" : "removeAllocation:", (uintptr_t)handle);
    SEND_0(set, "commit");
}

void mlx_submit(void) {
    id commands = (id)SEND_0(queue, "commandBufferWithUnretainedReferences");
    SEND_0(commands, "commit");
    SEND_0(commands, "release");
}
