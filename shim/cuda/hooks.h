/* Declares the exported driver functions. */
#pragma once

#include "shim/cuda/api.h"
#include "shim/os/os.h"

#define HOOK(symbol, type, name, since, per_thread, if_unknown, body, parameters, arguments)       \
    OS_EXPORT CUresult symbol parameters;
#include "shim/cuda/symbols.def"
