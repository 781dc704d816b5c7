#include "os/fork.h"

#include <pthread.h>
#include <stdatomic.h>

#include "os/lock.h"
#include "os/os.h"

static const struct fork_handlers *_Atomic registered[FORK_STAGE_COUNT];

/* The stages that this thread has prepared. Another thread may register more during the fork. */
static _Thread_local const struct fork_handlers *prepared[FORK_STAGE_COUNT];

static void prepare(void) {
    struct os_thread_state saved = os_save_thread_state();
    for (enum fork_stage stage = FORK_PROCESS; stage < FORK_STAGE_COUNT; stage++)
        if ((prepared[stage] = registered[stage]) && prepared[stage]->prepare)
            prepared[stage]->prepare();
    os_restore_thread_state(saved);
}

static void finish(bool is_child) {
    struct os_thread_state saved = os_save_thread_state();
    if (is_child)
        lock_reset_all();
    for (int stage = FORK_STAGE_COUNT; stage-- > FORK_PROCESS;) {
        const struct fork_handlers *handlers = is_child ? registered[stage] : prepared[stage];
        void (*handler)(void) = !handlers ? NULL : is_child ? handlers->child : handlers->parent;
        if (handler)
            handler();
    }
    os_restore_thread_state(saved);
}

static void finish_in_parent(void) {
    finish(false);
}

static void finish_in_child(void) {
    finish(true);
}

/* The C library runs the newest prepare handler first. FORK_FRAMEWORK is installed once the
 * framework has loaded, and so prepares before the framework takes its own locks. The other stages
 * are installed together at load. They prepare after the program's handlers, which may wait for a
 * thread that is inside a hook. */
bool fork_register(enum fork_stage stage, const struct fork_handlers *handlers) {
    static atomic_bool is_installed[2];
    bool is_framework = stage == FORK_FRAMEWORK;
    registered[stage] = handlers;
    if (atomic_exchange(&is_installed[is_framework], true))
        return true;
    int error = is_framework ? pthread_atfork(handlers->prepare, handlers->parent, handlers->child)
                             : pthread_atfork(prepare, finish_in_parent, finish_in_child);
    is_installed[is_framework] = error == 0;
    return error == 0;
}
