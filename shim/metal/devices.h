/* Each device's limit, and what has been charged against it. */
#pragma once

#include <stdbool.h>

#include "policy/ranges.h"
#include "shim/metal/api.h"

struct device {
    id object;
    uint64_t limit_bytes;       /* or UNLIMITED */
    uint64_t working_set_bytes; /* what it first reported, cut to the limit */
    _Atomic uint64_t charged_bytes;
    struct ranges viewed; /* belongs to views.c */
};

/* Enters a device that is new. NULL if there are too many. */
struct device *devices_find(id object);

uint64_t devices_smallest_working_set(void);

/* Charges before the allocation, so that two threads cannot both pass. Returns 0, or by how much
 * the limit would be exceeded; nothing is charged then. */
uint64_t devices_try_charge(struct device *device, uint64_t bytes);
void devices_charge(struct device *device, uint64_t bytes);
void devices_refund(struct device *device, uint64_t bytes);
