#include "shim/runtime/latch.h"

#include <stdatomic.h>
#include <stdbool.h>

#include "base/units.h"
#include "os/os.h"

#define NAP_NS (20 * MICROSECOND)

enum {
    MAX_SPINS_BETWEEN_TRIES = 1 << 12, /* a few microseconds */
};

static bool try_to_take(struct latch *latch) {
    return !atomic_load_explicit(&latch->is_taken, memory_order_relaxed) &&
           !atomic_exchange_explicit(&latch->is_taken, true, memory_order_acquire);
}

/* Away from the latch, since each look takes its cache line from the holder. */
static void spin(unsigned times) {
    for (volatile unsigned i = 0; i < times; i++)
        continue;
}

void latch_take_when_free(struct latch *latch) {
    for (unsigned spins = 64; spins <= MAX_SPINS_BETWEEN_TRIES; spins *= 2) {
        spin(spins);
        if (try_to_take(latch))
            return;
    }
    struct os_thread_state saved = os_save_thread_state();
    do
        os_sleep(NAP_NS);
    while (!try_to_take(latch));
    os_restore_thread_state(saved);
}
