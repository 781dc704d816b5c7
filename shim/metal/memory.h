/* The hooks on a device's methods that allocate, or say how much may be. */
#pragma once

#include "shim/metal/patch.h"

uintptr_t memory_new_buffer(const struct call *call);
uintptr_t memory_new_buffer_with_bytes(const struct call *call);
uintptr_t memory_new_view(const struct call *call);
uintptr_t memory_new_heap(const struct call *call);
uintptr_t memory_working_set(const struct call *call);
uintptr_t memory_allocated_size(const struct call *call);
