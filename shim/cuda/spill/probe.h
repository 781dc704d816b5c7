/* Spill rests on behaviour that NVIDIA does not promise. So before a device serves its first
 * movable block, two granules of it make the round trip, and every kind of work is tried on them.
 */
#pragma once

#include "policy/hints.h"
#include "shim/cuda/devices.h"

/* Probes at the first call, in the current context, and logs the verdict. If the device is too
 * busy or too full to say, it tries again at a later call. */
APART bool probe_has_passed(struct place place);
