#include "shim/os/os.h"

#include <crt_externs.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "policy/units.h"

/* Darwin has no public futex on all the releases that run Metal. All bells share these. */
static pthread_mutex_t bell_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t bell_rang = PTHREAD_COND_INITIALIZER;

void os_name_this_thread(const char *name) {
    os_is_own_thread = true;
    pthread_setname_np(name);
}

bool os_has_own_descriptors(void) {
    return false;
}

void os_call_with_own_descriptors(void (*function)(void *), void *argument) {
    function(argument);
}

bool os_bell_ring(struct os_bell *bell) {
    if (atomic_exchange(&bell->rung, 1) != 0)
        return false;
    int saved_errno = errno;
    pthread_mutex_lock(&bell_lock);
    pthread_cond_broadcast(&bell_rang);
    pthread_mutex_unlock(&bell_lock);
    errno = saved_errno;
    return true;
}

void os_bell_wait(struct os_bell *bell, uint64_t deadline_ns) {
    int saved_errno = errno;
    uint64_t now_ns = os_now_ns();
    uint64_t wait_ns = deadline_ns > now_ns ? deadline_ns - now_ns : 0;
    struct timespec wait = {(time_t)(wait_ns / SECOND), (long)(wait_ns % SECOND)};
    pthread_mutex_lock(&bell_lock);
    if (!bell->rung && deadline_ns == NEVER)
        pthread_cond_wait(&bell_rang, &bell_lock);
    else if (!bell->rung && wait_ns > 0)
        pthread_cond_timedwait_relative_np(&bell_rang, &bell_lock, &wait);
    pthread_mutex_unlock(&bell_lock);
    errno = saved_errno;
}

/* A dylib cannot link to `environ` itself. */
char *const *os_environment(void) {
    return *_NSGetEnviron();
}

const char *os_program_name(void) {
    const char *name = getprogname();
    return name ? name : "";
}
