#include "shim/adapters.h"

#include "policy/text.h"
#include "policy/units.h"
#include "shim/config.h"
#include "shim/log.h"

/* Those that know their framework come before those that guess. */
static const struct adapter *const ADAPTERS[] = {&PYTORCH_ADAPTER, &RETRY_ADAPTER};

/* Sets of enum adapter_flag. */
static _Atomic unsigned attached, examined;

#define FOR_EACH_ATTACHED(adapter)                                                                 \
    for (size_t i = 0; i < COUNT_OF(ADAPTERS); i++)                                                \
        if (((adapter) = ADAPTERS[i])->flag & attached)

static void detect(const struct adapter *adapter) {
    if (atomic_fetch_or(&examined, adapter->flag) & adapter->flag)
        return;
    enum detection found = adapter->detect();
    if (found == FRAMEWORK_ABSENT)
        atomic_fetch_and(&examined, ~(unsigned)adapter->flag);
    if (found == FRAMEWORK_ATTACHED) {
        atomic_fetch_or(&attached, adapter->flag);
        LOG(LOG_DEBUG, "adapter", "the %s adapter is attached", adapter->name);
    }
}

void adapters_detect(void) {
    for (size_t i = 0; i < COUNT_OF(ADAPTERS); i++)
        if (config()->adapters & ADAPTERS[i]->flag)
            detect(ADAPTERS[i]);
}

void adapters_describe(char *buffer, size_t capacity) {
    const struct adapter *adapter;
    int count = 0;
    FOR_EACH_ATTACHED(adapter) {
        text_append(buffer, capacity, "%s%s", count++ ? "," : "", adapter->name);
    }
    if (count == 0)
        text_append(buffer, capacity, "none");
}

static uint64_t cached_bytes(void) {
    const struct adapter *adapter;
    uint64_t total = 0;
    FOR_EACH_ATTACHED(adapter) {
        if (adapter->cache.cached_bytes)
            total += adapter->cache.cached_bytes();
    }
    return total;
}

static void release(uint64_t bytes) {
    const struct adapter *adapter;
    FOR_EACH_ATTACHED(adapter) {
        if (adapter->cache.release)
            adapter->cache.release(bytes);
    }
}

const struct foreign_cache FRAMEWORK_CACHES = {cached_bytes, release};

uint64_t adapters_doubtful_bytes(void) {
    const struct adapter *adapter;
    uint64_t total = 0;
    FOR_EACH_ATTACHED(adapter) {
        if (adapter->doubtful_bytes)
            total += adapter->doubtful_bytes();
    }
    return total;
}

bool adapters_refuse(uint64_t size) {
    const struct adapter *adapter;
    FOR_EACH_ATTACHED(adapter) {
        if (adapter->refuses && adapter->refuses(size))
            return true;
    }
    return false;
}

enum free_reason adapters_explain_free(uint64_t address, uint64_t *last_use) {
    const struct adapter *adapter;
    FOR_EACH_ATTACHED(adapter) {
        enum free_reason reason =
            adapter->explain_free ? adapter->explain_free(address, last_use) : FREE_BY_PROGRAM;
        if (reason != FREE_BY_PROGRAM)
            return reason;
    }
    return FREE_BY_PROGRAM;
}
