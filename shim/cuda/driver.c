#include "shim/cuda/driver.h"

#include <stdatomic.h>

#include "shim/os/os.h"

enum binding {
    UNBOUND,
    BEING_PUBLISHED,
    BOUND,
};

static _Atomic enum binding binding;
static struct driver bound;

static void find_functions(void *library, struct driver *found) {
    found->is_loaded = true;
#define HELPER(symbol, type) found->symbol = (type)os_symbol(library, #symbol);
#define HOOK(symbol, type, ...) HELPER(symbol, type)
#include "shim/cuda/symbols.def"
    DRIVER_HELPERS(HELPER)
}

/* Every thread that gets here searches for itself. A lock around the search could deadlock with
 * the loader's, which a library's constructor holds when it calls a hook. */
static bool bind(void) {
    void *library = os_loaded_library("libcuda.so.1");
    if (!library)
        return false;
    struct driver found;
    find_functions(library, &found);
    enum binding expected = UNBOUND;
    if (atomic_compare_exchange_strong(&binding, &expected, BEING_PUBLISHED)) {
        bound = found;
        binding = BOUND;
    }
    while (binding != BOUND)
        os_sleep(0);
    return true;
}

const struct driver *driver(void) {
    static const struct driver NONE;
    return binding == BOUND || bind() ? &bound : &NONE;
}

CUresult driver_missing(void) {
    return driver()->is_loaded ? CUDA_ERROR_NOT_SUPPORTED : CUDA_ERROR_NOT_INITIALIZED;
}
