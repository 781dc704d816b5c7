#include "tests/stress/programs/crew.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "tests/stress/programs/recording.h"
#include "tests/stress/programs/stall.h"

enum {
    REST_MICROSECONDS = 2000
};

static const struct step {
    void (*take)(struct actor *actor);
    unsigned percentage;
    enum pace least_pace;
} STEPS[] = {
    {actor_work, 62},
    {recording_replay, 6},
    {actor_copy_in_second_context, 8},
    {actor_check_words, 4},
    {actor_check_pointer, 8},
    {actor_copy_synchronously, 2},
    {actor_replace_block, 9, PACE_CHURN},
    {recording_capture_in_any_mode, 1, PACE_CAPTURING},
};

static struct member {
    unsigned habits;
    uint64_t seed;
    pthread_t thread;
} members[] = {
    {HABIT_NEVER_WAITS_FOR_OTHERS | HABIT_RELAXED},
    {HABIT_RELAXED},
    {HABIT_RELAXED | HABIT_PER_THREAD_STREAM},
    {HABIT_PER_THREAD_STREAM},
    {HABIT_PER_THREAD_STREAM},
    {0},
    {0},
    {0},
};

static const struct stage *shared_stage;
static pthread_barrier_t all_open, all_done;
static _Atomic enum pace pace;
static atomic_bool is_stopping;
static _Atomic uint64_t steps_taken;

static void take_step(struct actor *actor, enum pace now) {
    const struct step *step = STEPS;
    for (unsigned chance = actor_random(actor, 100); chance >= step->percentage; step++)
        chance -= step->percentage;
    if (now >= step->least_pace)
        step->take(actor);
    /* Relaxed, or a race detector would see an order between all steps. */
    atomic_fetch_add_explicit(&steps_taken, 1, memory_order_relaxed);
}

static void *act(void *argument) {
    const struct member *member = argument;
    struct actor actor;
    actor_open(&actor, shared_stage, member->habits, member->seed);
    pthread_barrier_wait(&all_open);
    while (!is_stopping) {
        enum pace now = pace;
        stall_attend(&actor);
        if (now != PACE_PAUSE)
            take_step(&actor, now);
        if (now < PACE_CHURN || !stall_is_over())
            usleep(REST_MICROSECONDS);
        else if (recording_is_under_way())
            sched_yield(); /* or most steps would be taken while nothing can move */
    }
    pthread_barrier_wait(&all_done);
    actor_close(&actor);
    return NULL;
}

void crew_start(struct stage *stage, uint64_t seed) {
    MUST(cuCtxGetCurrent(&stage->context));
    stage->kernels = gpu_load_kernels();
    stage->second_context = gpu_use_new_context();
    MUST(cuCtxSetCurrent(stage->context));
    shared_stage = stage;
    pthread_barrier_init(&all_open, NULL, COUNT_OF(members) + 1);
    pthread_barrier_init(&all_done, NULL, COUNT_OF(members));
    for (size_t i = 0; i < COUNT_OF(members); i++) {
        members[i].seed = seed * COUNT_OF(members) + i;
        CHECK(pthread_create(&members[i].thread, NULL, act, &members[i]) == 0);
    }
    pthread_barrier_wait(&all_open);
}

void crew_set_pace(enum pace new_pace) {
    pace = new_pace;
}

uint64_t crew_steps(void) {
    return steps_taken;
}

void crew_run(enum pace new_pace, uint64_t steps) {
    uint64_t goal = steps_taken + steps;
    pace = new_pace;
    AWAIT(steps_taken >= goal);
}

void crew_stop(void) {
    is_stopping = true;
    for (size_t i = 0; i < COUNT_OF(members); i++)
        pthread_join(members[i].thread, NULL);
}
