#include "shim/cuda/nvml.h"

#include <nvml.h>
#include <stdlib.h>
#include <string.h>

#include "shim/accounts.h"
#include "shim/config.h"
#include "shim/cuda/card.h"
#include "shim/cuda/devices.h"
#include "shim/lifecycle.h"

OS_EXPORT __typeof__(nvmlDeviceGetMemoryInfo) nvmlDeviceGetMemoryInfo;
OS_EXPORT __typeof__(nvmlDeviceGetMemoryInfo_v2) nvmlDeviceGetMemoryInfo_v2;

static void *real_function(const char *symbol) {
    void *library = os_loaded_library("libnvidia-ml.so.1");
    return library ? os_symbol(library, symbol) : NULL;
}

/* Looked up at each call, which costs little beside the call itself. */
#define NVML_CALL(symbol, ...)                                                                     \
    (real_function(#symbol) ? ((__typeof__(&symbol))real_function(#symbol))(__VA_ARGS__)           \
                            : NVML_ERROR_FUNCTION_NOT_FOUND)

struct interception nvml_interception(const char *symbol) {
    if (strcmp(symbol, "nvmlDeviceGetMemoryInfo") == 0)
        return (struct interception){nvmlDeviceGetMemoryInfo, real_function(symbol)};
    if (strcmp(symbol, "nvmlDeviceGetMemoryInfo_v2") == 0)
        return (struct interception){nvmlDeviceGetMemoryInfo_v2, real_function(symbol)};
    return (struct interception){0};
}

static bool read_uuid(nvmlDevice_t handle, struct uuid *uuid) {
    char text[NVML_DEVICE_UUID_V2_BUFFER_SIZE] = "";
    return NVML_CALL(nvmlDeviceGetUUID, handle, text, sizeof text) == NVML_SUCCESS &&
           uuid_parse(text, strlen(text), uuid);
}

static int index_of(const struct uuid *uuid, const struct uuid *uuids, int count) {
    while (--count >= 0 && !uuid_starts_with(&uuids[count], uuid))
        continue;
    return count;
}

/* A server asks NVML so as not to initialise CUDA before it forks, so vramgov must not either.
 * This takes CUDA to number the cards as NVML does, which holds where they are all alike. */
static int expected_ordinal(const struct uuid *uuid) {
    struct uuid cards[MOST_DEVICES] = {{""}};
    unsigned count = 0;
    NVML_CALL(nvmlDeviceGetCount_v2, &count);
    count = (unsigned)units_least(count, MOST_DEVICES);
    for (unsigned i = 0; i < count; i++) {
        nvmlDevice_t handle = NULL;
        if (NVML_CALL(nvmlDeviceGetHandleByIndex_v2, i, &handle) == NVML_SUCCESS)
            read_uuid(handle, &cards[i]);
    }
    int card = index_of(uuid, cards, (int)count);
    return card < 0 ? -1
                    : uuid_visible_ordinal(getenv("CUDA_VISIBLE_DEVICES"), cards, (int)count, card);
}

static bool cut_before_init(const struct uuid *uuid, struct card *card) {
    int ordinal = expected_ordinal(uuid);
    struct share share = limit_list_share(&config()->limits, ordinal, uuid);
    struct budget budget = {units_share_of(share, card->total_bytes)};
    *card = budget_view(&budget, *card, 0);
    return ordinal >= 0 && budget.limit_bytes != UNLIMITED;
}

/* False for a card that has no limit, or that the program cannot use. */
static bool cut_to_limit(nvmlDevice_t handle, struct card *card) {
    struct uuid uuid, visible[MOST_DEVICES];
    if (!limit_is_enforced() || !read_uuid(handle, &uuid))
        return false;
    int count = lifecycle_phase() == PHASE_STOPPED ? 0 : devices_list(visible);
    if (count == 0)
        return cut_before_init(&uuid, card);
    int device = index_of(&uuid, visible, count);
    if (devices_open(device) != CUDA_SUCCESS || !accounts_is_limited(device))
        return false;
    *card = card_view(device, *card);
    return true;
}

/* NVML's total takes in what the driver reserves for itself. CUDA's does not. */
static uint64_t reserved_bytes(nvmlDevice_t handle) {
    nvmlMemory_v2_t memory = {nvmlMemory_v2};
    bool is_known = limit_is_enforced() &&
                    NVML_CALL(nvmlDeviceGetMemoryInfo_v2, handle, &memory) == NVML_SUCCESS;
    return is_known ? memory.reserved : 0;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t handle, nvmlMemory_t *memory) {
    nvmlReturn_t result = NVML_CALL(nvmlDeviceGetMemoryInfo, handle, memory);
    if (result != NVML_SUCCESS || !memory)
        return result;
    struct card card = {memory->total - reserved_bytes(handle), memory->free};
    if (cut_to_limit(handle, &card))
        *memory = (nvmlMemory_t){.total = card.total_bytes,
                                 .free = card.free_bytes,
                                 .used = card.total_bytes - card.free_bytes};
    return result;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t handle, nvmlMemory_v2_t *memory) {
    nvmlReturn_t result = NVML_CALL(nvmlDeviceGetMemoryInfo_v2, handle, memory);
    if (result != NVML_SUCCESS || !memory)
        return result;
    struct card card = {memory->total - memory->reserved, memory->free};
    if (cut_to_limit(handle, &card))
        *memory =
            (nvmlMemory_v2_t){memory->version, .total = card.total_bytes, .free = card.free_bytes,
                              .used = card.total_bytes - card.free_bytes};
    return result;
}
