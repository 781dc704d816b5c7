/* Linked into a build of the host library, to count the locks that it takes. */
#include "os/lock.h"

static _Thread_local long taken;

__attribute__((visibility("default"))) long locks_taken_by_this_thread(void) {
    return taken;
}

void __real_lock_take(enum lock lock);
bool __real_lock_take_within(enum lock lock, uint64_t timeout_ns);

void __wrap_lock_take(enum lock lock) {
    taken++;
    __real_lock_take(lock);
}

bool __wrap_lock_take_within(enum lock lock, uint64_t timeout_ns) {
    taken++;
    return __real_lock_take_within(lock, timeout_ns);
}
