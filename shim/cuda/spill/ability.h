/* Whether spill is on, and how each device has proved able to do it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "policy/report.h"
#include "shim/cuda/api.h"
#include "shim/log.h"

struct ability {
    uint64_t granule_bytes; /* suits both the device and the host */
    uint64_t piece_bytes;   /* UNLIMITED where a block must be wholly in one place */
    CUmemLocation host;
    bool mapping_waits; /* granting access or unmapping waits for all queued work */
};

/* The settings ask for spill. This never changes. */
bool ability_is_wanted(void);
bool ability_is_wanted_on(int device); /* whose account is open */

/* For the probe: before it begins, and once the device has passed or failed. */
void ability_set(int device, struct ability ability);
void ability_grant(int device);
void ability_deny(int device, const char *why);
bool ability_is_denied(int device);

const struct ability *ability_of(int device);

/* Whether memory of this device may be moved. */
bool ability_is_on(int device);

/* For good, and on every device. True the first time. */
bool ability_revoke(void);
bool ability_is_revoked(void);

/* As `describe` in struct backend. */
void ability_report(int device, struct device_report *report);

#define WARN_NOT_SPILLED(what)                                                                     \
    do {                                                                                           \
        if (ability_is_wanted())                                                                   \
            LOG_ONCE(LOG_WARN, "spill", "spill leaves %s on the device", what);                    \
    } while (0)
