#include "shim/tally.h"

#include <inttypes.h>

#include "policy/units.h"
#include "shim/adapters.h"
#include "shim/log.h"

struct tally tally;

void tally_log_summary(void) {
    char adapters[64] = "";
    adapters_describe(adapters, sizeof adapters);
    LOG(LOG_INFO, "exit",
        "exit: %" PRIu64 " blocks from the driver, %" PRIu64 " reused, %" PRIu64
        " refused once; released %s from own cache, %s from pools, %s from the framework; "
        "adapter: %s",
        (uint64_t)tally.driver_allocations, (uint64_t)tally.reuses, (uint64_t)tally.refusals,
        units_size(tally.released_bytes[RUNG_OWN_CACHE]).text,
        units_size(tally.released_bytes[RUNG_DRIVER_POOLS]).text,
        units_size(tally.released_bytes[RUNG_FRAMEWORK]).text, adapters);
}
