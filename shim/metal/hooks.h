#pragma once

#include "policy/uuid.h"
#include "shim/metal/api.h"

/* The code at `caller` is being given this device. The first one starts vramgov. */
void hooks_adopt_device(id device, const void *caller);

/* As in struct backend. It asks Metal past the hooks, and so adopts no device. */
int hooks_list_devices(struct uuid *uuids);
