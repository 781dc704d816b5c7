/* A move drains the GPU, but lets new work in. */
#include <stdbool.h>
#include <stdint.h>

bool __wrap_submit_gate_close(uint64_t deadline_ns) {
    (void)deadline_ns;
    return true;
}

void __wrap_submit_gate_open(void) {
}
