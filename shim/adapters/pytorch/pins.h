/* Keeps chosen idle segments in PyTorch's cache through a release, which has no way to spare one.
 *
 * A tensor is allocated in each, and freed afterwards. PyTorch thus goes on owning the segment, and
 * reuses or frees it just as it would without vramgov. For the worker, while it visits PyTorch. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct pin {
    int device;
    void *stream;
    uint64_t base, size;
    void *tensor; /* NULL unless it is pinned */
};

/* A zeroed list is empty. */
struct pins {
    struct pin *items;
    size_t count, capacity;
};

/* Without host memory it is left out. */
void pins_add(struct pins *pins, struct pin pin);

/* Pins those that it can. The second undoes that, and empties the list. */
void pins_place(struct pins *pins);
void pins_remove(struct pins *pins);

/* Whether this thread is in pins_place. PyTorch must then get no new memory from the driver. */
bool pins_are_being_placed(void);
