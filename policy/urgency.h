/* Who wants memory back. That decides how long queued GPU work may be waited for, and how much is
 * evicted in one go. */
#pragma once

enum urgency {
    URGENCY_BACKGROUND, /* the worker's timers, which give way to the program */
    URGENCY_IN_REQUEST, /* a hook, on the program's own time */
    URGENCY_ORDERED,    /* the operator, a neighbour or spill */
    URGENCY_NEEDED,     /* an allocation that would otherwise fail */
};
