/* dl_iterate_phdr, kept apart from fork.
 *
 * glibc holds a lock during a walk, and does not reset it in a child. A child forked while another
 * thread walks would hang in its first dlopen. */
#pragma once

#include <link.h>

int os_walk_libraries(int (*visit)(struct dl_phdr_info *, size_t, void *), void *argument);
