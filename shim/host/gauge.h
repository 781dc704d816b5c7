/* What the kernel says of this process's memory and its limits. Nothing here changes errno. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Whether the process may have grown since the last reading. It is cheaper than one. */
bool gauge_may_have_grown(uint64_t now_ns);

/* The resident memory, or 0 if it cannot be read. It briefly opens a file. */
uint64_t gauge_read(void);
/* Whether it never will be. */
bool gauge_has_failed(void);

/* RLIMIT_AS or RLIMIT_DATA. */
bool gauge_addresses_are_limited(void);
/* vm.overcommit_memory is 2. It briefly opens a file. */
bool gauge_commit_is_strict(void);
