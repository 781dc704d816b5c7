/* Where each kernel's parameters lie. The driver is asked once for each kernel. */
#pragma once

#include <stddef.h>

#include "policy/hash.h"

struct layout {
    void *kernel;
    size_t count;
    struct parameter {
        size_t offset, size;
    } * parameters;
    UT_hash_handle hh;
};

/* `kernel` is a CUfunction or a CUkernel. NULL if the driver cannot say. Unlock in either case. */
const struct layout *layouts_lock(void *kernel);
void layouts_unlock(void);

/* Before any code is unloaded. Its handles are issued again, and with a stale layout a launch
 * would be read past the end of its arguments. */
void layouts_forget_all(void);
