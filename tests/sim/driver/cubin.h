/* Compiled kernels. Only the layouts of their parameters are read; their code is never run. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct cubin {
    unsigned char *bytes; /* the owner frees them */
    size_t size;
};

/* Copies a cubin, or unpacks one from a fat binary. False if `image` has none. */
bool cubin_load(const void *image, struct cubin *out);

/* What a cubin records about one kernel. It points into the cubin. */
struct cubin_kernel {
    const unsigned char *records;
    size_t size;
};

bool cubin_find_kernel(const struct cubin *cubin, const char *name, struct cubin_kernel *out);
/* False past the last parameter. */
bool cubin_parameter(struct cubin_kernel kernel, size_t index, size_t *offset, size_t *size);
