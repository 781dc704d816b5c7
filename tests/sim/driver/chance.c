/* The seeded choice of which work runs before anything waits for it. */
#include "tests/sim/driver/sim.h"

static bool is_seeded;
static uint64_t percentage;
static unsigned seed;

bool chance_has_eagerness(void) {
    if (!is_seeded) {
        percentage = option("CUDASIM_EAGERNESS", 0);
        seed = (unsigned)option("CUDASIM_SEED", 1);
        is_seeded = true;
    }
    return percentage > 0;
}

bool chance_is_eager(void) {
    return (uint64_t)rand_r(&seed) % 100 < percentage;
}
