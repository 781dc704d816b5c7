/* cuGetProcAddress, and the driver's version. */
#include <stdio.h>

#include "tests/sim/cudasim.h"
#include "tests/sim/driver/entry.h"

enum {
    MOST_RECORDED = 2048
};

static struct cudasim_lookup lookups[MOST_RECORDED];
static int lookup_count;

static void record(const char *name, int version, cuuint64_t flags, void **out) {
    if (lookup_count == MOST_RECORDED)
        return;
    struct cudasim_lookup *lookup = &lookups[lookup_count++];
    *lookup = (struct cudasim_lookup){.version = version, .flags = flags, .out = out};
    snprintf(lookup->name, sizeof lookup->name, "%s", name);
}

SIM_EXPORT const struct cudasim_lookup *cudasim_lookup(int index) {
    return index < lookup_count ? &lookups[index] : NULL;
}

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

    record(name, version, flags, out);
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
