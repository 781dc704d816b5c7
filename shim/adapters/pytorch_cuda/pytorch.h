/* What the files of this folder call in one another. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "shim/adapters/pytorch_cuda/shadow.h"

/* ---- pins.c ---- */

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

/* ---- adapter.c ---- */

/* A tensor was allocated or freed on this CUDA device. */
void pytorch_on_report(int device, struct tensor_report report);

/* Nothing in PyTorch's cache fits a request, and it is about to ask the driver. */
void pytorch_on_miss(void);
