/* Ways in which freed memory could be left in the cache with no trim to come. */
#include <pthread.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/integration/host/programs/scenario.h"

#define COMES_BACK_TO(before) EVENTUALLY(resident_bytes() < (before) + 8 * MIB)

SCENARIO(a_buffer_that_was_less_than_half_used) {
    size_t before = resident_bytes();
    free(fill(malloc(64 * MIB), 24 * MIB, 0));
    COMES_BACK_TO(before);
}

static void outlast_the_idle_time(void) {
    pause_ms(200);
}

/* It is registered before any constructor runs, and so is called after vramgov's handler. */
static void slow_down_forks(void) {
    pthread_atfork(outlast_the_idle_time, NULL, NULL);
}
__attribute__((section(".preinit_array"), used)) static void (*const early)(void) = slow_down_forks;

SCENARIO(the_idle_time_ends_during_a_fork) {
    size_t before = resident_bytes();
    use_blocks(16, 2 * MIB);
    pid_t child = fork();
    if (child == 0)
        _exit(0);
    CHECK(waitpid(child, NULL, 0) == child);
    COMES_BACK_TO(before);
}

SCENARIO(a_free_after_the_worker_has_ended) {
    size_t before = resident_bytes();
    void *model = filled(32 * MIB, 0);
    use_blocks(8, MIB);
    EVENTUALLY(thread_count() == 1);
    free(model);
    COMES_BACK_TO(before);
}

SCENARIO(the_worker_once_fails_to_start) {
    size_t before = resident_bytes();
    void *block = filled(16 * MIB, 0);
    struct rlimit usual;
    CHECK(getrlimit(RLIMIT_AS, &usual) == 0);
    struct rlimit tight = {address_space_bytes(), usual.rlim_max};
    CHECK(syscall(SYS_prlimit64, 0, RLIMIT_AS, &tight, NULL) == 0); /* past the hook */
    free(block);
    CHECK(setrlimit(RLIMIT_AS, &usual) == 0 && thread_count() == 1);
    use_blocks(8, 2 * MIB);
    COMES_BACK_TO(before);
}
