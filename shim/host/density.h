/* Tells whether the program wrote to all of a block, from a sample of its pages. */
#pragma once

#include "policy/extents.h"

/* For a block of used pages, which are resident whether they are written or not. It puts a canary
 * in each sampled page. */
void density_prepare(struct extent block);

bool density_is_full(struct extent block);
