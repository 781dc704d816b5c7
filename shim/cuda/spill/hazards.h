/* Ways to reach a movable block that go round the work gate. Each ends spill for good. */
#pragma once

#include <stdbool.h>

/* Before the hazard can strike: brings back what fits, and returns once no move is under way. `why`
 * completes "spill is off, because ...". */
void hazards_stop_spill(const char *why);

/* For a driver function that the program has looked up, and that has no hook. If it could submit
 * work, returns a stand-in that stops spill before it calls the function. A lookup alone proves
 * nothing: the CUDA runtime looks up hundreds of functions that it never calls. */
void *hazards_guard(const char *name, void *function);

/* For a lookup of a driver function that nothing can be put in front of. */
void hazards_note_unguarded(const char *symbol);

/* Looks at newly loaded libraries: for those with ways of their own, and for such
 * functions among their imports. */
void hazards_look(void);
