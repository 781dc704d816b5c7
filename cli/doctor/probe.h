/* The doctor tries the library and the driver in a child of itself, which may crash or hang. */
#pragma once

#include <stdint.h>

#include "cli/words.h"

/* `vramgov __probe LIBRARY [DEVICE]` prints lines that start with these. */
#define PROBE_COMMAND "__probe"
#define PROBE_LOADED "loaded"
#define PROBE_NO_GPU "no-gpu "       /* why */
#define PROBE_DRIVER_FAILS "broken " /* what failed */
#define PROBE_COUNT "count "         /* of devices */
#define PROBE_CARD "card "           /* its index, UUID and bytes */
#define PROBE_NAME "name "
#define PROBE_DEVICE_FAILS "unusable " /* what failed */

enum {
    PROBE_NO_DEVICE = -1, /* only load the library */
};

struct probe {
    struct words lines; /* its own, the library's log in JSON, and whatever else it printed */
    const char *mishap; /* completes "it ...", or NULL if it ended well */
};

struct probe probe_run(const char *library, int device, uint64_t timeout_ns);

/* What follows in the first line that starts so, or NULL. */
const char *probe_said(const struct probe *probe, const char *start);
