/* The UUIDs of devices, and which ordinal CUDA_VISIBLE_DEVICES gives each. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* A device is known by its index in this process. */
enum {
    MAX_DEVICES = 64,
    ANY_DEVICE = -1,
};

/* Lower-case hexadecimal digits alone. A user may give only the first few. */
struct uuid {
    char digits[33];
};

/* Accepts a whole UUID, or "GPU-" or "MIG-" followed by the start of a UUID. */
bool uuid_parse(const char *span, size_t length, struct uuid *uuid);
struct uuid uuid_of_bytes(const char bytes[16]);
bool uuid_starts_with(const struct uuid *whole, const struct uuid *start);

/* The ordinal that `cards[card]` gets under this value of CUDA_VISIBLE_DEVICES, or -1 if it is
 * hidden. NULL stands for unset. */
int uuid_visible_ordinal(const char *visible, const struct uuid *cards, int count, int card);
