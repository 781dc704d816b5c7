#include "shim/os/os.h"

#include <errno.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "policy/units.h"

void os_name_this_thread(const char *name) {
    os_is_own_thread = true;
    pthread_setname_np(pthread_self(), name);
}

bool os_bell_ring(struct os_bell *bell) {
    if (atomic_exchange(&bell->rung, 1) != 0)
        return false;
    syscall(SYS_futex, &bell->rung, FUTEX_WAKE_PRIVATE, 1);
    return true;
}

void os_bell_wait(struct os_bell *bell, uint64_t deadline_ns) {
    int saved_errno = errno;
    struct timespec deadline = {(time_t)(deadline_ns / SECOND), (long)(deadline_ns % SECOND)};
    syscall(SYS_futex, &bell->rung, FUTEX_WAIT_BITSET_PRIVATE, 0,
            deadline_ns == NEVER ? NULL : &deadline, NULL, FUTEX_BITSET_MATCH_ANY);
    errno = saved_errno;
}

char *const *os_environment(void) {
    return environ;
}

const char *os_program_name(void) {
    return program_invocation_short_name;
}
