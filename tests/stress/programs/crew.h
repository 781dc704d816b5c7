/* Eight threads, each an actor that takes random steps. */
#pragma once

#include "tests/stress/programs/actor.h"

/* Each adds to the one before. */
enum pace {
    PACE_PAUSE,
    PACE_STEADY,    /* work, with rests, which leaves the worker room to bring blocks back */
    PACE_CHURN,     /* allocations and frees, at full speed */
    PACE_CAPTURING, /* captures, during which nothing can move */
};

/* The current context becomes the stage's first. Returns once all have their blocks. */
void crew_start(struct stage *stage, uint64_t seed);
void crew_set_pace(enum pace pace);
uint64_t crew_steps(void);
/* Returns once they have taken this many more. */
void crew_run(enum pace pace, uint64_t steps);
/* Each checks all of its words, and frees what it has. */
void crew_stop(void);
