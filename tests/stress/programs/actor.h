/* One thread's blocks and streams, and the plain things that it does with them. All that it does
 * is valid without vramgov. */
#pragma once

#include "tests/stress/programs/job.h"

enum {
    SLOTS = 5,
    LASTING_SLOTS = 2, /* the first, which are seldom replaced, and which graphs use */
    GRAPH_JOBS = 4,
};

/* What actors share. */
struct stage {
    CUcontext context, second_context;
    struct kernels kernels;
    bool has_large_blocks, may_be_refused;
};

enum habit {
    HABIT_PER_THREAD_STREAM = 1,
    HABIT_RELAXED = 2, /* its allocations and frees are allowed during others' captures */
    HABIT_NEVER_WAITS_FOR_OTHERS = 4,
};

struct actor {
    const struct stage *stage;
    unsigned habits;
    uint64_t random;
    struct lane lane, side_lane;
    struct block blocks[SLOTS];
    CUdeviceptr table; /* a pointer to each window, and then a flag */

    struct lane second_lane; /* these two are the second context's */
    struct block second_block;
    struct block *lent; /* the second context may still be copying to or from it */

    CUgraphExec graph;
    struct job graph_jobs[GRAPH_JOBS];
};

/* On the thread that will act. Opening may not overlap a capture. */
void actor_open(struct actor *actor, const struct stage *stage, unsigned habits, uint64_t seed);
/* Checks every word first. */
void actor_close(struct actor *actor);

uint32_t actor_random(struct actor *actor, uint32_t bound);
CUdeviceptr actor_flag(const struct actor *actor);
/* Each is ready for work on the actor's own lane. */
struct block *actor_block(struct actor *actor, unsigned slot);
struct job actor_invent_job(struct actor *actor, unsigned slot_count);

/* 0 if a limit has refused it. Ask recording_admit_unsafe_call first. */
CUdeviceptr actor_allocate(struct actor *actor, size_t size);

void actor_work(struct actor *actor);
void actor_check_words(struct actor *actor);
void actor_check_pointer(struct actor *actor);
void actor_copy_synchronously(struct actor *actor);
void actor_copy_in_second_context(struct actor *actor);
void actor_replace_block(struct actor *actor);
