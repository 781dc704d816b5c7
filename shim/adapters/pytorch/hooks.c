/* Two functions that PyTorch's allocator calls through the dynamic linker, and that a preloaded
 * library can therefore stand in front of. Both are always passed on. */
#include <stdatomic.h>

#include "shim/adapters/pytorch/abi.h"
#include "shim/adapters/pytorch/adapter.h"
#include "shim/os/os.h"

typedef void report_fn(void *address, int64_t change, size_t allocated, size_t reserved,
                       uint64_t device);
typedef void *registry_fn(void);

OS_EXPORT report_fn report_hook __asm__(PYTORCH_REPORT);
OS_EXPORT registry_fn miss_hook __asm__(PYTORCH_MISS);
OS_EXPORT registry_fn miss_hook_old_abi __asm__(PYTORCH_MISS_OLD_ABI);

static void *original(void *_Atomic *known, const char *name, const void *caller) {
    if (!*known)
        *known = os_shadowed_symbol(name, caller);
    return *known;
}

void report_hook(void *address, int64_t change, size_t allocated, size_t reserved,
                 uint64_t device) {
    static void *_Atomic known;
    report_fn *report = original(&known, PYTORCH_REPORT, __builtin_return_address(0));
    if (report)
        report(address, change, allocated, reserved, device);
    int index = pytorch_abi_cuda_index(device);
    if (index >= 0)
        pytorch_on_report(index, (struct tensor_report){(uintptr_t)address, change, allocated,
                                                        reserved, .stamp = 0});
}

/* PyTorch fetches this registry to run callbacks that may free memory, so its allocator is built
 * to be re-entered here. */
static void *pass_on_miss(registry_fn *registry) {
    pytorch_on_miss();
    return registry ? registry() : NULL;
}

void *miss_hook(void) {
    static void *_Atomic known;
    return pass_on_miss(original(&known, PYTORCH_MISS, __builtin_return_address(0)));
}

void *miss_hook_old_abi(void) {
    static void *_Atomic known;
    return pass_on_miss(original(&known, PYTORCH_MISS_OLD_ABI, __builtin_return_address(0)));
}
