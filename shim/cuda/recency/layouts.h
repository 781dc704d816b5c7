/* Where each kernel's parameters can hold a pointer. The driver is asked once for each kernel. */
#pragma once

#include "policy/table.h"

struct layout {
    struct table_entry entry; /* the key is the kernel */
    size_t count;
    /* The aligned words, any of which may be a pointer. */
    struct word {
        uint32_t parameter, offset_in_it;
    } * words;
};

/* `kernel` is a CUfunction or a CUkernel. NULL if the driver cannot say. Unlock in either case. */
const struct layout *layouts_lock(void *kernel);
void layouts_unlock(void);

/* Before any code is unloaded. Its handles are issued again, and with a stale layout a launch
 * would be read past the end of its arguments. */
void layouts_forget_all(void);
