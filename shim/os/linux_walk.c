#include "shim/os/linux_walk.h"

#include <stdatomic.h>

#include "policy/units.h"
#include "shim/os/os.h"

/* Both waits are bounded: a walker may hold a lock that another fork handler needs. */
#define PATIENCE_NS SECOND

/* Each side raises its own count and then reads the other's, so one always sees the other. */
static atomic_uint walks, forks;

static bool has_no_walks(void) {
    return walks == 0;
}

static bool has_no_forks(void) {
    return forks == 0;
}

static void before_fork(void) {
    forks++;
    os_await(has_no_walks, PATIENCE_NS);
}

static void after_fork_in_parent(void) {
    forks--;
}

static void after_fork_in_child(void) {
    walks = forks = 0;
}

__attribute__((constructor)) static void watch_for_fork(void) {
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

static void give_way_to_forks(void) {
    uint64_t deadline_ns = os_now_ns() + PATIENCE_NS;
    for (bool patient = true; patient && forks > 0; walks++) {
        walks--;
        uint64_t left_ns = units_minus(deadline_ns, os_now_ns());
        patient = left_ns > 0 && os_await(has_no_forks, left_ns);
    }
}

int os_walk_libraries(int (*visit)(struct dl_phdr_info *, size_t, void *), void *argument) {
    walks++;
    if (forks > 0)
        give_way_to_forks();
    int result = dl_iterate_phdr(visit, argument);
    walks--;
    return result;
}
