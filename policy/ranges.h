/* Address ranges that may overlap, in which each byte counts once.
 * A zeroed struct is empty. The caller serialises access. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct range {
    uint64_t start, end;
};

struct ranges {
    struct range *sorted; /* by start */
    size_t count, capacity;
};

/* Sets the bytes that no other range covers. False if there is no host memory. */
bool ranges_add(struct ranges *ranges, struct range range, uint64_t *new_bytes);

/* The longest range that starts exactly there, or an empty one. */
struct range ranges_largest_at(const struct ranges *ranges, uint64_t start);

/* Takes a range that was added. Returns the bytes that are no longer covered. */
uint64_t ranges_remove(struct ranges *ranges, struct range range);
