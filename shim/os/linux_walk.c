#include "shim/os/linux_walk.h"

#include <stdatomic.h>

#include "policy/units.h"
#include "shim/os/os.h"

/* Both waits are bounded: a walker may hold a lock that another fork handler needs. */
#define PATIENCE_NS SECOND

/* Each side raises its own count and then reads the other's, so one always sees the other. */
static atomic_uint walks, forks;

static bool wait_for_none(const atomic_uint *count, uint64_t deadline_ns) {
    while (*count > 0 && os_now_ns() < deadline_ns)
        os_sleep(100 * MICROSECOND);
    return os_now_ns() < deadline_ns;
}

static void before_fork(void) {
    forks++;
    if (walks > 0)
        wait_for_none(&walks, os_now_ns() + PATIENCE_NS);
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
        patient = wait_for_none(&forks, deadline_ns);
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
