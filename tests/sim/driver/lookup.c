/* cuGetProcAddress, and the driver's version. */
#include "tests/sim/driver/entry.h"

static const struct entry *newest(const char *name, int version, bool per_thread) {
    const struct entry *best = NULL;
    for (const struct entry *entry = entries; entry < entries + entry_count; entry++)
        if (entry->per_thread == per_thread && entry->since <= version &&
            (!best || entry->since > best->since) && strcmp(entry->name, name) == 0)
            best = entry;
    return best;
}

CUresult sim_cuGetProcAddress_v2(const char *name, void **out, int version, cuuint64_t flags,
                                 CUdriverProcAddressQueryResult *status) {
    REQUIRE(name && out && version <= driver_version);
    REQUIRE(flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
    const struct entry *entry = NULL;
    if (flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM)
        entry = newest(name, version, true);
    if (!entry)
        entry = newest(name, version, false);

    *out = entry ? entry->function : NULL;
    if (status && entry)
        *status = CU_GET_PROC_ADDRESS_SUCCESS;
    else if (status)
        *status = newest(name, driver_version, false) ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT
                                                      : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}

CUresult sim_cuGetProcAddress(const char *name, void **out, int version, cuuint64_t flags) {
    return sim_cuGetProcAddress_v2(name, out, version, flags, NULL);
}

CUresult sim_cuDriverGetVersion(int *version) {
    REQUIRE(version);
    *version = driver_version;
    return CUDA_SUCCESS;
}
