/* The program's residency sets, held weakly, and the heartbeat's turn on each of them. */
#pragma once

#include "shim/backend.h"
#include "shim/metal/patch.h"

uintptr_t residency_new_set(const struct call *call);

/* For the worker. */
enum resident residency_survey(bool renew);
