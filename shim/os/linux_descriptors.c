#include "shim/os/os.h"

#include <errno.h>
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

void os_call_with_own_descriptors(void (*function)(void *), void *argument) {
    int saved_errno = errno;
    struct call call = {function, argument};
    pthread_t thread;
    if (close_range && !is_unsupported && pthread_create(&thread, NULL, run, &call) == 0)
        pthread_join(thread, NULL);
    else
        function(argument);
    errno = saved_errno;
}
