/* A library that the program links to. The loader constructs it before any preloaded library, and
 * destroys it after them. */
#pragma once

extern void *neighbour_early_blocks[3];

void neighbour_free_at_unload(void *block);

/* Its fork handlers allocate, and take the lock under which `neighbour_allocate` allocates. The
 * constructor registers them if NEIGHBOUR_WATCHES_FORKS is set. */
void neighbour_watch_forks(void);
void neighbour_allocate(void);
