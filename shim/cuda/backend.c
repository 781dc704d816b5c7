#include "shim/cuda/backend.h"

#include "policy/units.h"
#include "shim/cuda/advice.h"
#include "shim/cuda/contexts.h"
#include "shim/cuda/driver.h"
#include "shim/cuda/pools.h"
#include "shim/log.h"
#include "shim/os/os.h"

/* An estimate: small blocks share the driver's 2 MiB pages, and larger ones take whole pages. */
static uint64_t footprint(uint64_t size) {
    uint64_t step = size > MIB ? 2 * MIB : 512;
    return (size + step - 1) / step * step;
}

static bool wait_for_work(void *owner) {
    return contexts_synchronize(owner) == CUDA_SUCCESS;
}

static bool release(void *owner, uint64_t address) {
    CUresult result = contexts_push(owner);
    if (result == CUDA_SUCCESS) {
        result = DRIVER_CALL(cuMemFree_v2, address);
        contexts_pop();
    }
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_DEINITIALIZED)
        LOG_ONCE(LOG_WARN, "fault", "the driver would not take back a cached block: CUDA error %d",
                 (int)result);
    return result == CUDA_SUCCESS;
}

/* Left without a context, the CUDA runtime would create one on device 0 for this thread. */
static bool bind_thread(void) {
    CUcontext context = contexts_last_used();
    return context && contexts_push(context) == CUDA_SUCCESS;
}

/* The kernel drops such a registration when the block is really freed, and tells nobody of it. */
static const char *reuse_hazard(void) {
    if (os_loaded_library("libibverbs.so.1") || os_loaded_library("libgdrapi.so.2"))
        return "an RDMA library is loaded, and may register them with a network card";
    return NULL;
}

const struct backend CUDA_BACKEND = {
    .name = "CUDA",
    .features = FEATURE_REUSE,
    .footprint = footprint,
    .wait_for_work = wait_for_work,
    .release = release,
    .bind_thread = bind_thread,
    .unbind_thread = contexts_pop,
    .reuse_hazard = reuse_hazard,
    .note_libraries = advice_give,
    .pools = {pools_cached_bytes, pools_release},
};
