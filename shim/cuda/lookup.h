/* Hands out hooks to programs that look driver functions up rather than link to them. */
#pragma once

#include "shim/cuda/api.h"
#include "shim/os/linux.h"

/* A variant that is not hooked works, but what it does goes unseen. */
enum sacrifice {
    GIVE_UP_NOTHING,  /* it only adds to what vramgov could trim, or marks activity */
    GIVE_UP_MOVING,   /* it could submit work, so spill ends at its first call */
    GIVE_UP_REUSE,    /* it could be given an address that the books have for another block */
    GIVE_UP_BLOCKS,   /* it could free, share or ask about a block: no reuse, and no spill */
    GIVE_UP_TRIMMING, /* it could begin a capture, or otherwise make a trim or a move unsafe */
};

struct interception {
    void *hook;
    void *real; /* NULL while no library has it */
};

bool lookup_is_hooked(const char *symbol);

/* For the exported dlsym: the function that should answer. It may run before any constructor,
 * and for a name that is not the driver's it neither allocates nor logs. */
os_dlsym_fn *dlsym_route(void *handle, const char *name, const void *caller);

CUresult lookup_v1(PFN_cuGetProcAddress_v11030 real, const char *name, void **out, int version,
                   cuuint64_t flags);
CUresult lookup_v2(PFN_cuGetProcAddress_v12000 real, const char *name, void **out, int version,
                   cuuint64_t flags, CUdriverProcAddressQueryResult *status);
