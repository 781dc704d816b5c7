#include "shim/adapters/visit.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/units.h"
#include "os/os.h"
#include "shim/core/lifecycle.h"

#define TIMEOUT_NS (10 * SECOND)

static pthread_mutex_t worker_inside = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local bool worker_is_kept_out;
static bool forks_are_guarded;

static void keep_worker_out(void) {
    worker_is_kept_out =
        lifecycle_phase() == PHASE_GOVERNING && os_lock_within(&worker_inside, TIMEOUT_NS);
}

static void let_worker_in(void) {
    if (worker_is_kept_out)
        pthread_mutex_unlock(&worker_inside);
}

static void stop_at_exit(void) {
    keep_worker_out();
    lifecycle_stop();
}

static void guard_forks(void) {
    forks_are_guarded = pthread_atfork(keep_worker_out, let_worker_in, let_worker_in) == 0;
}

bool framework_guard(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, guard_forks);
    return forks_are_guarded && atexit(stop_at_exit) == 0;
}

bool framework_enter(void) {
    return pthread_mutex_trylock(&worker_inside) == 0;
}

void framework_leave(void) {
    pthread_mutex_unlock(&worker_inside);
}
