#pragma once

#include "shim/metal/api.h"

/* The code at `caller` is being given this device. The first one starts vramgov. */
void hooks_adopt_device(id device, const void *caller);
