#include "shim/core/adapters.h"

#include <stdatomic.h>

#include "base/compiler.h"
#include "base/text.h"
#include "base/units.h"
#include "config/settings.h"
#include "shim/core/backend.h"
#include "shim/runtime/config.h"
#include "shim/runtime/log.h"

/* Those that know their framework come before those that guess. */
static const struct adapter *const ADAPTERS[] = {
#ifdef VRAMGOV_METAL
    &PYTORCH_MPS_ADAPTER,
#else
    &PYTORCH_ADAPTER,
#endif
    &MLX_ADAPTER,
    &RETRY_ADAPTER,
};

/* Sets of enum adapter_flag. */
static _Atomic unsigned attached, examined, declined;

#define FOR_EACH_IN(set, adapter)                                                                  \
    for (unsigned flags = (set), i = 0; UNLIKELY(flags) && i < COUNT_OF(ADAPTERS); i++)            \
        if (((adapter) = ADAPTERS[i])->flag & flags)
#define FOR_EACH_ATTACHED(adapter) FOR_EACH_IN(attached, adapter)

static bool begin_examining(const struct adapter *adapter) {
    return !(atomic_fetch_or(&examined, adapter->flag) & adapter->flag);
}

static void conclude(const struct adapter *adapter, enum detection found) {
    if (found == FRAMEWORK_ABSENT)
        atomic_fetch_and(&examined, ~(unsigned)adapter->flag);
    if (found == FRAMEWORK_DECLINED)
        atomic_fetch_or(&declined, adapter->flag);
    if (found == FRAMEWORK_ATTACHED) {
        atomic_fetch_or(&attached, adapter->flag);
        LOG(LOG_DEBUG, "adapter", "the %s adapter is attached", adapter->name);
    }
}

void adapters_detect(void) {
    const struct adapter *adapter;
    FOR_EACH_IN(config()->adapters, adapter) {
        if (adapter->detect && begin_examining(adapter))
            conclude(adapter, adapter->detect());
    }
}

void adapters_recognise(struct client client) {
    const struct adapter *adapter;
    FOR_EACH_IN(config()->adapters, adapter) {
        if (adapter->recognise && begin_examining(adapter))
            conclude(adapter, adapter->recognise(client));
    }
}

bool adapters_any_attached(void) {
    return attached != 0;
}

bool adapters_know_program(void) {
    return examined != 0;
}

bool adapters_miss_cache(void) {
    const struct adapter *adapter;
    FOR_EACH_ATTACHED(adapter) {
        if (!adapter->cache.cached_bytes)
            return true;
    }
    return declined != 0;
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

static uint64_t cached_bytes(int device) {
    const struct adapter *adapter;
    uint64_t total = 0;
    FOR_EACH_ATTACHED(adapter) {
        if (adapter->cache.cached_bytes)
            total += adapter->cache.cached_bytes(device);
    }
    return total;
}

static void release(int device, uint64_t bytes) {
    const struct adapter *adapter;
    FOR_EACH_ATTACHED(adapter) {
        if (!adapter->cache.release)
            continue;
        uint64_t before = adapter->cache.cached_bytes(device);
        adapter->cache.release(device, bytes);
        uint64_t after = adapter->cache.cached_bytes(device);
        uint64_t released = bytes != UNLIMITED && after < before ? before - after : 0;
        if (released >= bytes)
            return;
        bytes -= released;
    }
}

const struct foreign_cache FRAMEWORK_CACHES = {cached_bytes, release};

uint64_t adapters_unused_bytes(int device) {
    const struct adapter *adapter;
    uint64_t total = 0;
    FOR_EACH_ATTACHED(adapter) {
        if (adapter->unused_bytes)
            total += adapter->unused_bytes(device);
        else if (adapter->cache.cached_bytes)
            total += adapter->cache.cached_bytes(device);
    }
    return total;
}

bool adapters_is_asking(void) {
    const struct adapter *adapter;
    FOR_EACH_ATTACHED(adapter) {
        if (adapter->is_asking && adapter->is_asking())
            return true;
    }
    return false;
}

bool adapters_can_release_while_asking(void) {
    const struct adapter *adapter;
    FOR_EACH_ATTACHED(adapter) {
        if (adapter->can_release_while_asking && adapter->can_release_while_asking())
            return true;
    }
    return false;
}

bool adapters_note_refusal(void) {
    const struct adapter *adapter;
    bool will_retry = false;
    FOR_EACH_ATTACHED(adapter) {
        will_retry |= adapter->note_refusal && adapter->note_refusal();
    }
    return will_retry;
}

bool adapters_refuse(uint64_t size) {
    const struct adapter *adapter;
    FOR_EACH_ATTACHED(adapter) {
        if (adapter->refuses && adapter->refuses(size))
            return true;
    }
    return false;
}

bool adapters_forbid_growth(void) {
    const struct adapter *adapter;
    FOR_EACH_ATTACHED(adapter) {
        if (adapter->forbids_growth && adapter->forbids_growth())
            return true;
    }
    return false;
}

bool adapters_need_view(const void *caller) {
    const struct adapter *adapter;
    FOR_EACH_ATTACHED(adapter) {
        if (adapter->needs_its_views && adapter->needs_its_views(caller))
            return true;
    }
    return false;
}

enum free_reason adapters_explain_free(uint64_t address, struct handed_over *segment) {
    const struct adapter *adapter;
    FOR_EACH_ATTACHED(adapter) {
        enum free_reason reason =
            adapter->explain_free ? adapter->explain_free(address, segment) : FREE_BY_PROGRAM;
        if (reason != FREE_BY_PROGRAM)
            return reason;
    }
    return FREE_BY_PROGRAM;
}

void adapters_at_call(struct gpu_call call) {
    const struct adapter *adapter;
    FOR_EACH_ATTACHED(adapter) {
        if (adapter->at_call)
            adapter->at_call(call);
    }
}

bool adapters_wire(uint64_t bytes) {
    const struct adapter *adapter;
    FOR_EACH_ATTACHED(adapter) {
        if (adapter->wire) {
            adapter->wire(bytes);
            return true;
        }
    }
    return false;
}
