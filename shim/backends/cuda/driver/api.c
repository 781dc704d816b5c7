/* Finds the real driver's functions, once the program has loaded the driver. */
#include "shim/backends/cuda/driver/api.h"

#include <stdatomic.h>
#include <string.h>

#include "base/compiler.h"
#include "base/units.h"
#include "config/settings.h"
#include "os/linux.h"
#include "os/lock.h"
#include "os/os.h"
#include "shim/runtime/log.h"

enum binding {
    UNBOUND,
    BEING_PUBLISHED,
    BOUND,
};

static _Atomic enum binding binding;
static struct driver bound;
static struct condition published;

static void find_functions(void *library, struct driver *found) {
    found->is_loaded = true;
#define HELPER(symbol, type) found->symbol = (type)os_symbol(library, #symbol);
#define HOOK(symbol, type, ...) HELPER(symbol, type)
#include "shim/backends/cuda/symbols.def"
    DRIVER_HELPERS(HELPER)
}

/* Hooks call the driver directly. If they called the next preloaded library instead, a library that
 * looks the driver up by handle would be given the hook again, and recurse. */
static void warn_of_bypassed_library(void) {
    void *next = os_next_symbol("cuMemAlloc_v2");
    if (next && next != (void *)bound.cuMemAlloc_v2)
        LOG(LOG_WARN, "lookup",
            "another library that intercepts cuMemAlloc comes after vramgov, and is bypassed. Put "
            "it before vramgov in LD_PRELOAD");
}

/* Another library's dlsym usually calls the C library's directly, past vramgov's. */
static void warn_of_hidden_lookups(void) {
    const char *other = os_dlsym_hidden_by();
    if (other && os_has_library("libcuda.so.1"))
        LOG(LOG_WARN, "lookup",
            "%s replaces dlsym, so driver functions that the program looks up may not be governed. "
            "Put it after vramgov in LD_PRELOAD",
            other);
}

/* A program that only looks functions up may never have reached vramgov at all. */
__attribute__((destructor)) static void warn_if_never_reached(void) {
    if (binding == UNBOUND)
        warn_of_hidden_lookups();
}

/* Every thread that gets here searches for itself. A lock around the search could deadlock with the
 * loader's lock, which a library's constructor holds when it calls a hook. */
COLD static bool bind(void) {
    void *library = os_loaded_library("libcuda.so.1");
    if (!library)
        return false;
    struct driver found;
    find_functions(library, &found);
    enum binding expected = UNBOUND;
    if (atomic_compare_exchange_strong(&binding, &expected, BEING_PUBLISHED)) {
        bound = found;
        binding = BOUND;
        condition_signal(&published);
        warn_of_bypassed_library();
        warn_of_hidden_lookups();
    }
    for (struct waiter wait = {&published, NEVER}; binding != BOUND;)
        wait_for_signal(&wait);
    return true;
}

const struct driver *driver(void) {
    static const struct driver NONE;
    return UNLIKELY(binding != BOUND) && !bind() ? &NONE : &bound;
}

const struct driver *driver_once_found(void) {
    return &bound;
}

CUresult driver_missing(void) {
    return driver()->is_loaded ? CUDA_ERROR_NOT_SUPPORTED : CUDA_ERROR_NOT_INITIALIZED;
}

bool driver_is_hooked(const char *symbol) {
    static const char *const SYMBOLS[] = {
#define HOOK(symbol, ...) #symbol,
#include "shim/backends/cuda/symbols.def"
    };
    for (size_t i = 0; i < COUNT_OF(SYMBOLS); i++)
        if (strcmp(SYMBOLS[i], symbol) == 0)
            return true;
    return false;
}

bool driver_has_rdma_library(void) {
    return os_loaded_library("libibverbs.so.1") || os_loaded_library("libgdrapi.so.2");
}
