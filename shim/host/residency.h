/* Which anonymous pages are in memory. One that cannot be asked about counts as absent. Nothing
 * here changes errno. */
#pragma once

#include "policy/extents.h"

bool residency_has(uint64_t address);
uint64_t residency_bytes(struct extent pages);
