#include "shim/os/os.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

/* Not by its system call's number: where glibc is older than 2.34, a service's filter may be too
 * old to allow it, and would kill the process. */
__attribute__((weak)) int close_range(unsigned first, unsigned last, int flags);

enum {
    UNSHARE_FIRST = 1 << 1 /* CLOSE_RANGE_UNSHARE, since Linux 5.9 */
};

static atomic_bool is_unsupported;

struct call {
    void (*function)(void *);
    void *argument;
};

static void *run(void *argument) {
    const struct call *call = argument;
    os_name_this_thread("vramgov-files");
    if (close_range(STDERR_FILENO + 1, ~0U, UNSHARE_FIRST) != 0)
        is_unsupported = true;
    call->function(call->argument);
    return NULL;
}

/* A handler of the program's would find none of its descriptors on this thread. */
static bool start_without_signals(pthread_t *thread, struct call *call) {
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    bool has_started = pthread_create(thread, NULL, run, call) == 0;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return has_started;
}

void os_call_with_own_descriptors(void (*function)(void *), void *argument) {
    int saved_errno = errno;
    struct call call = {function, argument};
    pthread_t thread;
    if (close_range && !is_unsupported && start_without_signals(&thread, &call))
        pthread_join(thread, NULL);
    else
        function(argument);
    errno = saved_errno;
}
