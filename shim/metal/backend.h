/* The Metal back end as the core sees it. */
#pragma once

#include "shim/governor.h"

extern const struct backend METAL_BACKEND;

/* Whether the code belongs to one of Apple's own frameworks or drivers. */
bool metal_is_system_code(const void *code);
