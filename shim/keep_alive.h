/* Keeps an idle program's memory resident: the heartbeat, and VRAMGOV_WIRE. */
#pragma once

#include "shim/backend.h"

bool keep_alive_is_wanted(void);

/* For the worker. Does what is due, and returns when to call again, or NEVER. */
uint64_t keep_alive_tend(struct news news);
