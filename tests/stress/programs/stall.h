/* Work that cannot finish until a later call is let through. A move that waited for it behind the
 * closed gate without a deadline would hang. */
#pragma once

#include "tests/stress/programs/actor.h"

enum stall {
    STALL_SIGNALLED_BY_SAME_THREAD,
    STALL_SIGNALLED_BY_OTHER_THREAD,
    STALL_PERSISTENT_KERNEL,
    STALL_KINDS,
};

/* The next actor that can will do it. One at a time. */
void stall_order(enum stall stall);
bool stall_is_over(void);

/* Between an actor's steps. It signals for others if it never waits for them. */
void stall_attend(struct actor *actor);
