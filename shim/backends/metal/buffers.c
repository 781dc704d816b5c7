/* The hooks on a device's methods that allocate, or say how much may be. */
#include <stdatomic.h>
#include <unistd.h>

#include "base/ranges.h"
#include "base/units.h"
#include "config/settings.h"
#include "policy/lru.h"
#include "shim/backends/metal/metal.h"
#include "shim/core/accounts.h"
#include "shim/core/adapters.h"
#include "shim/core/charges.h"
#include "shim/core/governor.h"
#include "shim/core/limit.h"
#include "shim/runtime/config.h"
#include "shim/runtime/gate.h"
#include "shim/runtime/log.h"

/* Before the real dealloc, after which another object may be given the same address. Nothing is
 * ever retained: PyTorch acts on retain counts. */
static uintptr_t deallocate(const struct call *call) {
    struct block_facts block;
    governor_free((uintptr_t)call->self, false, &block);
    if (block.size > 0)
        charges_refund(block);
    else if (governor_is_active())
        views_end(call->self);
    return patch_call_original(call);
}

static const struct hook BUFFER_HOOKS[] = {{"dealloc", deallocate, HOOK_ALWAYS}, {NULL}};

/* A heap is charged once, as a whole. Its buffers only make whatever they call an inner call. */
static const struct hook HEAP_HOOKS[] = {
    {"dealloc", deallocate, HOOK_ALWAYS},
    {"newBufferWithLength:options:", patch_call_original, HOOK_IF_PRESENT},
    {"newBufferWithLength:options:offset:", patch_call_original, HOOK_IF_PRESENT},
    {NULL},
};

/* Neither Apple's frameworks nor a trim would survive a nil. What they take still counts. */
static bool can_be_refused(const struct call *call) {
    return !gate_is_inside() && !metal_is_system_code(call->caller);
}

/* False if the request is refused. Otherwise `*reserved` is `bytes`, or 0 for a request that does
 * not fit and cannot be refused. `caller` is NULL where no framework may be called. */
static bool admit(const struct call *call, int account, uint64_t bytes, const void *caller,
                  uint64_t *reserved) {
    governor_note_work(&METAL_BACKEND);
    governor_note_call((struct gpu_call){caller, .allocates = true});
    uint64_t shortfall = accounts_try_reserve(account, bytes);
    if (shortfall > 0) {
        governor_note_call((struct gpu_call){caller, .allocates = true, shortfall});
        shortfall = accounts_try_reserve(account, bytes);
    }
    *reserved = shortfall == 0 ? bytes : 0;
    if (shortfall == 0 || !can_be_refused(call) || ggml_is_copying(call->caller))
        return true;
    limit_note_refusal(account, bytes);
    return false;
}

struct request {
    uint64_t size;
    const struct hook *hooks;
    const char *size_selector; /* gives what the object really costs */
    const void *safe_caller;
};

static uintptr_t allocate(const struct call *call, struct request request) {
    struct metal_device *device = metal_device_of(call->self);
    if (!device)
        return patch_call_original(call);
    uint64_t estimate = round_up(request.size, (uint64_t)getpagesize()), reserved;
    if (!admit(call, device->account, estimate, request.safe_caller, &reserved))
        return 0;

    id object = (id)patch_call_original(call);
    bool is_tracked = object && patch_class_of(object, request.hooks);
    uint64_t bytes = is_tracked ? send_to(object, request.size_selector) : 0;
    if (bytes > 0)
        governor_allocated((struct block_facts){device, (uintptr_t)object, bytes, bytes,
                                                .device = device->account});
    accounts_unreserve(device->account, reserved);
    if (bytes > 0)
        governor_note_growth(device->account);
    return (uintptr_t)object;
}

static void warn_if_out_of_reach(void) {
    static atomic_flag is_checked = ATOMIC_FLAG_INIT;
    if (adapters_know_program() || atomic_flag_test_and_set(&is_checked))
        return;
    if (settings_have_explicit_ceiling(config()))
        LOG(LOG_WARN, "adapter",
            "VRAMGOV_CACHE_LIMIT has no effect here: no adapter reaches this program's cache, "
            "if it has one. For tinygrad, set VRAMGOV_ADAPTERS=retry");
}

/* The one method that tinygrad retries, and the one that MLX calls without its lock. */
uintptr_t buffers_new_buffer(const struct call *call) {
    uint64_t size = call->arguments[0], unused;
    if (config()->adapters & ADAPTER_RETRY && can_be_refused(call) &&
        governor_allocate((struct fit){call->self, size, size}, &unused) == GRANT_REFUSED)
        return 0;
    uintptr_t buffer =
        allocate(call, (struct request){size, BUFFER_HOOKS, "allocatedSize", call->caller});
    warn_if_out_of_reach();
    return buffer;
}

uintptr_t buffers_new_buffer_with_bytes(const struct call *call) {
    return allocate(call, (struct request){call->arguments[1], BUFFER_HOOKS, "allocatedSize"});
}

uintptr_t buffers_new_heap(const struct call *call) {
    id descriptor = (id)call->arguments[0];
    uint64_t size = descriptor ? send_to(descriptor, "size") : 0;
    return allocate(call, (struct request){size, HEAP_HOOKS, "size"});
}

uintptr_t buffers_new_view(const struct call *call) {
    struct metal_device *device = metal_device_of(call->self);
    struct range range = {call->arguments[0], call->arguments[0] + call->arguments[1]};
    uint64_t bytes = 0;
    struct view *view =
        device && range.end > range.start ? views_begin(device, range, &bytes) : NULL;
    if (!view)
        return patch_call_original(call);

    uint64_t reserved = 0;
    bool is_admitted =
        adapters_need_view(call->caller) || admit(call, device->account, bytes, NULL, &reserved);
    id buffer = is_admitted ? (id)patch_call_original(call) : nil;
    views_finish(view, buffer && patch_class_of(buffer, BUFFER_HOOKS) ? buffer : nil);
    accounts_unreserve(device->account, reserved);
    return (uintptr_t)buffer;
}

uintptr_t buffers_working_set(const struct call *call) {
    struct metal_device *device = metal_device_of(call->self);
    uint64_t bytes = patch_call_original(call);
    return device ? min_u64(bytes, accounts_read(device->account).budget.limit_bytes) : bytes;
}

/* What is never refused, or never counted, can take the true figure past the limit. */
uintptr_t buffers_allocated_size(const struct call *call) {
    struct metal_device *device = metal_device_of(call->self);
    uint64_t bytes = patch_call_original(call);
    uint64_t limit = device ? accounts_read(device->account).budget.limit_bytes : UNLIMITED;
    return bytes > limit && ggml_is_measuring(call->caller) ? limit : bytes;
}
