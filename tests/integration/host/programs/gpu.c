/* Host and CUDA memory in one process. */
#include <cuda.h>

#include "tests/integration/host/programs/scenario.h"
#include "tests/sim/cudasim.h"

static void use_the_gpu(void) {
    USE_PRIMARY_CONTEXT();
    for (int i = 0; i < 10; i++) {
        CUdeviceptr block;
        SUCCEEDS(cuMemAlloc(&block, 8 * MIB));
        SUCCEEDS(cuMemFree(block));
    }
}

static void use_both_in_the_order_named(void) {
    if (scenario_argument_is("host_first"))
        use_blocks(16, MIB);
    use_the_gpu();
    use_blocks(16, MIB);
}

static void cache_both_kinds(int workers) {
    use_both_in_the_order_named();
    CHECK(cudasim_stat(0, "allocations") == 2 && malloc_is_governed());
    EVENTUALLY(worker_count() == workers);
    EVENTUALLY(thread_count() == workers + 1);
}

SCENARIO(one_copy_caches_both_kinds) {
    cache_both_kinds(1);
}

SCENARIO(two_copies_cache_a_kind_each) {
    cache_both_kinds(2);
}

/* For longer than the worker's longest tick, with small calls going on. */
static bool worker_sleeps(void) {
    long before = worker_context_switches();
    for (int i = 0; i < 20; i++) {
        use_blocks(8, KIB);
        pause_ms(10);
    }
    return worker_context_switches() == before;
}

SCENARIO(both_kinds_are_trimmed) {
    size_t before = resident_bytes();
    use_both_in_the_order_named();
    EVENTUALLY(cudasim_stat(0, "used") == 0 && resident_bytes() < before + 8 * MIB);
    EVENTUALLY(worker_sleeps());
}

static size_t count_resident(const uintptr_t *addresses, size_t count) {
    size_t resident = 0;
    for (size_t i = 0; i < count; i++)
        resident += is_resident(addresses[i]);
    return resident;
}

/* For a ceiling of 32 MiB. */
SCENARIO(the_host_gets_what_the_gpu_leaves) {
    USE_PRIMARY_CONTEXT();
    CUdeviceptr on_device;
    SUCCEEDS(cuMemAlloc(&on_device, 24 * MIB));
    uintptr_t on_host[24];
    for (size_t i = 0; i < COUNT(on_host); i++)
        on_host[i] = (uintptr_t)filled(MIB, 0);
    for (size_t i = 0; i < COUNT(on_host); i++)
        free((void *)on_host[i]);
    CHECK(count_resident(on_host, COUNT(on_host)) > 12);

    SUCCEEDS(cuMemFree(on_device));
    EVENTUALLY(count_resident(on_host, COUNT(on_host)) <= 8);
    CHECK(count_resident(on_host, COUNT(on_host)) > 0 && cudasim_stat(0, "used") == 24 * MIB);
}

/* For a limit of 64 MiB. */
SCENARIO(the_limit_is_on_the_gpu_alone) {
    void *on_host = filled(80 * MIB, 0);
    use_both_in_the_order_named();
    for (CUdeviceptr block; cuMemAlloc(&block, 2 * MIB) == CUDA_SUCCESS;)
        CHECK(cudasim_stat(0, "used") <= 64 * MIB);
    CHECK(cudasim_stat(0, "used") == 64 * MIB);
    use_blocks(2, 8 * MIB);
    free(on_host);
}
