#include "tests/integration/limit/programs/probe.h"

#include <stdatomic.h>
#include <stddef.h>

#include "shim/core/device.h"

uint64_t probe_held_bytes(int device) {
    struct bytes_by_use held = quota_read(device_quota(device)).held;
    return held.total_bytes - held.bytes[USE_LEAVING];
}

uint64_t probe_pinned_bytes(void) {
    return quota_held_bytes(&pinned_quota);
}

uint64_t probe_unsettled_bytes(int device) {
    struct quota quota = quota_read(device_quota(device));
    return quota.reserved_bytes + quota.held.bytes[USE_LEAVING];
}

static _Atomic int64_t allocations, blocks_held, failing = -1;

void probe_fail_host_allocation(int64_t skip) {
    failing = allocations + skip;
}

int64_t probe_host_allocations(void) {
    return allocations;
}

int64_t probe_host_blocks_held(void) {
    return blocks_held;
}

void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *block, size_t size);
void __real_free(void *block);

static bool may_allocate(bool is_new) {
    bool may = allocations++ != failing;
    blocks_held += may && is_new;
    return may;
}

void *__wrap_realloc(void *block, size_t size) {
    return may_allocate(!block) ? __real_realloc(block, size) : NULL;
}

void *__wrap_malloc(size_t size) {
    return __wrap_realloc(NULL, size);
}

void *__wrap_calloc(size_t count, size_t size) {
    return may_allocate(true) ? __real_calloc(count, size) : NULL;
}

void __wrap_free(void *block) {
    blocks_held -= block != NULL;
    __real_free(block);
}
