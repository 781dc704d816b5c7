/* A move keeps new work out, but does not wait for what is queued. Frees still do. */
#include "shim/backends/cuda/driver/driver.h"
#include "shim/backends/cuda/spill/internal.h"

CUresult __real_drain(struct drain_scope scope, uint64_t deadline_ns);

/* The thread that has closed the gate counts as inside it. */
CUresult __wrap_drain(struct drain_scope scope, uint64_t deadline_ns) {
    return submit_gate_is_inside() ? CUDA_SUCCESS : __real_drain(scope, deadline_ns);
}
