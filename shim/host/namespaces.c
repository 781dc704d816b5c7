/* The kernel lets only a process of one thread change its user, mount or time namespace, as a
 * sandbox does. So the worker ends if it may be what stands in the way. */
#include <errno.h>

#include "shim/host/activity.h"
#include "shim/host/beneath.h"
#include "shim/host/cache.h"
#include "shim/os/os.h"

/* From the worker's last step until the kernel has forgotten it. */
#define THREAD_EXIT_NS (100 * MILLISECOND)

static bool may_be_for_threads(int result) {
    return result != 0 && (errno == EINVAL || errno == EUSERS);
}

static int call_alone(int (*call)(int, int), int file, int flags) {
    int saved_errno = errno, result = call(file, flags);
    if (!may_be_for_threads(result))
        return result;
    struct os_manners manners = os_tread_softly();
    bool has_left = activity_dismiss_worker();
    if (has_left)
        cache_empty("changing namespaces"); /* no idle trim comes without new work */
    uint64_t deadline_ns = os_now_ns() + THREAD_EXIT_NS;
    while (has_left && may_be_for_threads(result = call(file, flags)) && os_now_ns() < deadline_ns)
        os_sleep(100 * MICROSECOND);
    int error = has_left ? errno : manners.saved_errno;
    os_tread_as_before(manners);
    errno = result == 0 ? saved_errno : error;
    return result;
}

static int unshare_beneath(int unused, int flags) {
    (void)unused;
    return beneath()->unshare(flags);
}

OS_EXPORT int unshare(int flags) {
    return call_alone(unshare_beneath, -1, flags);
}

OS_EXPORT int setns(int file, int kinds) {
    return call_alone(beneath()->setns, file, kinds);
}
