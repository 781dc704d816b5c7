#include "os/fork.h"

#include <pthread.h>

#include "os/lock.h"
#include "os/os.h"

static const struct fork_handlers *_Atomic registered[FORK_STAGE_COUNT];

/* The stages that this thread has prepared. Another thread may register more during the fork. */
static _Thread_local bool is_forking;
static _Thread_local const struct fork_handlers *prepared[FORK_STAGE_COUNT];

static void prepare(void) {
    if (is_forking)
        return;
    is_forking = true;
    struct os_thread_state saved = os_save_thread_state();
    for (enum fork_stage stage = 0; stage < FORK_STAGE_COUNT; stage++)
        if ((prepared[stage] = registered[stage]) && prepared[stage]->prepare)
            prepared[stage]->prepare();
    os_restore_thread_state(saved);
}

static void finish(bool is_child) {
    if (!is_forking)
        return;
    is_forking = false;
    struct os_thread_state saved = os_save_thread_state();
    if (is_child)
        lock_reset_all();
    for (int stage = FORK_STAGE_COUNT; stage-- > 0;) {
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

/* The C library runs the newest prepare handler first. So each new stage calls pthread_atfork
 * again, and vramgov prepares before a framework that was loaded meanwhile takes its own locks. Of
 * these duplicate handlers, only the first to run does anything. */
bool fork_register(enum fork_stage stage, const struct fork_handlers *handlers) {
    if (!registered[stage] && pthread_atfork(prepare, finish_in_parent, finish_in_child) != 0)
        return false;
    registered[stage] = handlers;
    return true;
}
