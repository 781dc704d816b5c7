/* The core's shared variables. */
#include "shim/core/registry.h"

#include "shim/core/backend.h"
#include "shim/core/stats.h"
#include "shim/runtime/process.h"

const struct registry *_Atomic registry;
const struct backend *_Atomic backend;
struct stats stats;

unsigned registry_features(void) {
    const struct backend *gpu = process.is_forked_child ? NULL : backend;
    return (gpu ? gpu->features : 0) | (process.has_host_backend ? HOST_FEATURES : 0);
}
