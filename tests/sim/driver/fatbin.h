/* Fat binaries: one compilation's code for several architectures, each usually compressed. */
#pragma once

#include <stddef.h>

/* `image` is a fat binary, or the wrapper that nvcc puts around one. Returns an unpacked cubin from
 * it, which the caller frees. NULL if `image` is something else, or holds no cubin. */
unsigned char *fatbin_unpack_cubin(const void *image, size_t *size);
