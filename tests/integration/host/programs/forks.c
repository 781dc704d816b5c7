/* Forked children, of a server that has only used host memory. */
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/integration/host/programs/neighbour.h"
#include "tests/integration/host/programs/scenario.h"

static void *inherited[2];
static size_t resident_without_cache;

static void in_a_child(void (*run)(void)) {
    pid_t child = fork();
    if (child == 0) {
        run();
        _exit(0);
    }
    int status;
    CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

static void make_inherited(void) {
    inherited[0] = filled(LARGE, 0);
    inherited[1] = fill(memalign(4096, LARGE), LARGE, 1);
}

static void use_inherited(void) {
    void *grown = realloc(inherited[0], 2 * LARGE);
    CHECK(holds(grown, LARGE, 0) && holds(inherited[1], LARGE, 1));
    free(grown);
    free(inherited[1]);
}

static void have_an_empty_cache(void) {
    CHECK(resident_bytes() < resident_without_cache + 2 * MIB);
    use_inherited();
    CHECK(malloc_is_governed() && thread_count() == 1);
}

SCENARIO(a_child_has_the_live_blocks_and_not_the_cache) {
    make_inherited();
    resident_without_cache = resident_bytes();
    use_blocks(16, MIB);
    in_a_child(have_an_empty_cache);
    CHECK(resident_bytes() >= resident_without_cache + 15 * MIB);
    use_inherited();
}

static void serve_and_go_idle(void) {
    malloc_trim(0);
    size_t before = resident_bytes();
    use_blocks(16, MIB);
    EVENTUALLY(resident_bytes() < before + 2 * MIB);
}

static void serve_and_have_a_child(void) {
    serve_and_go_idle();
    in_a_child(serve_and_go_idle);
}

/* The argument is how many MiB the parent frees first, which decides whether it has a worker. */
SCENARIO(each_generation_has_its_own_idle_trim) {
    use_blocks(scenario_number(), MIB);
    in_a_child(serve_and_have_a_child);
    serve_and_go_idle();
}

static atomic_bool forks_are_over;

/* Blocks are barely touched, so that the threads are mostly inside the allocator. */
static void *churn(void *uses_neighbour) {
    for (size_t step = 0; !forks_are_over; step++) {
        if (uses_neighbour)
            neighbour_allocate();
        else
            free(fill(malloc(LARGE * (1 + step % 5)), 1, 0));
        if (uses_neighbour || step % 16 == 0)
            sched_yield();
    }
    return NULL;
}

static void use_inherited_and_start_a_worker(void) {
    use_inherited();
    use_blocks(1, 4 * MIB);
}

/* The argument is the number of forks. */
static void fork_under_load(void) {
    pthread_t threads[2];
    make_inherited();
    for (size_t i = 0; i < COUNT(threads); i++)
        CHECK(pthread_create(&threads[i], NULL, churn, (void *)i) == 0);
    for (size_t i = 0; i < scenario_number(); i++)
        in_a_child(i % 32 ? use_inherited : use_inherited_and_start_a_worker);
    forks_are_over = true;
    for (size_t i = 0; i < COUNT(threads); i++)
        CHECK(pthread_join(threads[i], NULL) == 0);
    use_inherited();
}

SCENARIO(under_load) {
    fork_under_load();
}

SCENARIO(under_load_with_late_handlers) {
    use_blocks(8, MIB);
    neighbour_watch_forks();
    fork_under_load();
}
