/* uthash, as a guest must use it: otherwise it ends the process when it runs out of memory.
 * A failed HASH_ADD leaves hh.tbl NULL. */
#pragma once

#define HASH_NONFATAL_OOM 1
#include <uthash.h>
