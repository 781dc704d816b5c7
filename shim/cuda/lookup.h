/* Hands out hooks to programs that look driver functions up rather than link to them. */
#pragma once

#include "shim/cuda/api.h"
#include "shim/os/linux.h"

struct interception {
    void *hook;
    void *real; /* NULL while no library has it */
};

/* For the exported dlsym: the function that should answer. It may run before any constructor,
 * and for a name that is not the driver's it neither allocates nor logs. */
os_dlsym_fn *dlsym_route(void *handle, const char *name, const void *caller);

CUresult lookup_v1(PFN_cuGetProcAddress_v11030 real, const char *name, void **out, int version,
                   cuuint64_t flags);
CUresult lookup_v2(PFN_cuGetProcAddress_v12000 real, const char *name, void **out, int version,
                   cuuint64_t flags, CUdriverProcAddressQueryResult *status);
