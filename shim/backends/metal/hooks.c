/* The hooked methods of devices, queues and command buffers. Each class is hooked when its first
 * object appears. */
#include <stdatomic.h>

#include "shim/backends/metal/metal.h"
#include "shim/core/adapters.h"
#include "shim/core/governor.h"
#include "shim/core/registry.h"
#include "shim/runtime/process.h"

static uintptr_t submit(const struct call *call) {
    governor_note_call((struct gpu_call){call->caller});
    uintptr_t result = patch_call_original(call);
    governor_note_submission();
    return result;
}

/* A command buffer is deallocated after its completion handlers, in which MLX frees what the work
 * used. */
static uintptr_t retire(const struct call *call) {
    uintptr_t result = patch_call_original(call);
    governor_note_work(BACKEND_METAL);
    return result;
}

static uintptr_t create(const struct call *call, const struct hook *hooks) {
    id object = (id)patch_call_original(call);
    if (object)
        patch_class_of(object, hooks);
    return (uintptr_t)object;
}

static uintptr_t new_command_buffer(const struct call *call) {
    static const struct hook HOOKS[] = {{"commit", submit}, {"dealloc", retire}, {NULL}};
    return create(call, HOOKS);
}

static uintptr_t new_queue(const struct call *call) {
    static const struct hook HOOKS[] = {
        {"commandBuffer", new_command_buffer},
        {"commandBufferWithUnretainedReferences", new_command_buffer},
        {"commandBufferWithDescriptor:", new_command_buffer, HOOK_IF_PRESENT},
        {NULL},
    };
    return create(call, HOOKS);
}

/* In Metal 4 it is the queue that commits. */
static uintptr_t new_metal4_queue(const struct call *call) {
    static const struct hook HOOKS[] = {
        {"commit:count:", submit},
        {"commit:count:options:", submit},
        {NULL},
    };
    return create(call, HOOKS);
}

static const struct hook DEVICE_HOOKS[] = {
    {"recommendedMaxWorkingSetSize", buffers_working_set},
    {"currentAllocatedSize", buffers_allocated_size},
    {"newBufferWithLength:options:", buffers_new_buffer},
    {"newBufferWithBytes:length:options:", buffers_new_buffer_with_bytes},
    {"newBufferWithBytesNoCopy:length:options:deallocator:", buffers_new_view},
    {"newHeapWithDescriptor:", buffers_new_heap},
    {"newCommandQueue", new_queue},
    {"newCommandQueueWithMaxCommandBufferCount:", new_queue},
    {"newCommandQueueWithDescriptor:", new_queue, HOOK_IF_PRESENT},
    {"newMTL4CommandQueue", new_metal4_queue, HOOK_IF_PRESENT},
    {"newMTL4CommandQueueWithDescriptor:error:", new_metal4_queue, HOOK_IF_PRESENT},
    {"newResidencySetWithDescriptor:error:", residency_new_set, HOOK_IF_PRESENT},
    {NULL},
};

void metal_adopt_device(id object, const void *caller) {
    static const void *_Atomic last_caller; /* spares a repeated caller the slow search */
    governor_note_work(BACKEND_METAL);
    if (!process_is_governed())
        return;
    patch_class_of(object, DEVICE_HOOKS);
    const struct metal_device *device = metal_device_of(object);
    if (device && atomic_exchange(&last_caller, caller) != caller && !metal_is_system_code(caller))
        governor_note_client((struct client){caller, device->working_set_bytes});
}
