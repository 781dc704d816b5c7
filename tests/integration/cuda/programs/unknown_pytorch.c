/* A libc10_cuda.so that has the right names but no libtorch_cuda.so to verify them against.
 * Calling any method of its allocator crashes. */
#include <stddef.h>

#include "shim/adapters/pytorch_cuda/abi.h"

static const char *const TYPE[] = {NULL, "NativeCachingAllocator"};
static const void *const VTABLE[64] = {NULL, TYPE};
static const void *const OBJECT = &VTABLE[2];
const void *allocator __asm__("_ZN3c104cuda20CUDACachingAllocator9allocatorE") = &OBJECT;

void report(void *address, long change, size_t allocated, size_t reserved,
            uint64_t device) __asm__(PYTORCH_REPORT);
void *registry(void) __asm__(PYTORCH_MISS);

static int calls_passed_on;

void report(void *address, long change, size_t allocated, size_t reserved, uint64_t device) {
    calls_passed_on +=
        address == TYPE && change == 1 && allocated == 2 && reserved == 3 && device == 1;
}

void *registry(void) {
    return &calls_passed_on;
}

/* Returns how many of its two calls came through vramgov's hooks intact. */
int allocate_tensor(void) {
    calls_passed_on = registry() == &calls_passed_on;
    report((void *)TYPE, 1, 2, 3, 1);
    return calls_passed_on;
}
