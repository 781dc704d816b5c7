/* Which handle is mapped where. A zeroed struct is empty. The caller serialises access. */
#pragma once

#include "policy/ranges.h"

struct mapping {
    struct range range;
    uint64_t handle;
    uint64_t stamp; /* when it was made */
};

struct mappings {
    struct mapping *sorted; /* two ranges are either equal or apart */
    size_t count, capacity;
};

/* False if there is no host memory. */
bool mappings_add(struct mappings *mappings, struct mapping mapping);

bool mappings_has(const struct mappings *mappings, struct range range, uint64_t handle);

/* Takes out one mapping that overlaps `range` and was made before `stamp`. False if none is left.
 */
bool mappings_take(struct mappings *mappings, struct range range, uint64_t stamp,
                   struct mapping *taken);
