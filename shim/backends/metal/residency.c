/* The program's residency sets, held weakly, and the heartbeat's turn on each of them.
 *
 * A set has no lock of its own, so the program and the worker take turns. The program's threads
 * never wait for one another here, and the worker never waits at all: no lock is held across a
 * call, in which a buffer's deallocator could run any code of the program's. */
#include <pthread.h>
#include <stdlib.h>

#include "shim/backends/metal/metal.h"
#include "shim/core/backend.h"
#include "shim/core/governor.h"
#include "shim/service/service.h"

struct set {
    id object;
    bool is_resident; /* between the program's requestResidency and its endResidency */
    bool has_worker;  /* keeps the program out, dealloc included */
    unsigned users;   /* the program's calls, in progress or waiting; keeps the worker out */
    UT_hash_handle hh;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t worker_left = PTHREAD_COND_INITIALIZER;
static struct set *sets;

/* The hooks go on during exit, when the worker may still be in a set, but not in a forked child. */
static bool is_forked;
static _Thread_local bool is_surveying;

/* The program's turn. */

/* Call with the lock. NULL for a set that is not tracked. Counting as a user while it waits, the
 * caller is let in after one beat, however closely the next follows. */
static struct set *take_turn(id object) {
    struct set *set;
    HASH_FIND_PTR(sets, &object, set);
    if (set)
        set->users++;
    while (set && set->has_worker)
        pthread_cond_wait(&worker_left, &lock);
    return set;
}

/* `is_resident` is the set's new state, or NULL. */
static uintptr_t call_in_turn(const struct call *call, const bool *is_resident) {
    if (is_surveying || is_forked)
        return patch_call_original(call);
    pthread_mutex_lock(&lock);
    struct set *set = take_turn(call->self);
    if (set && is_resident)
        set->is_resident = *is_resident;
    pthread_mutex_unlock(&lock);

    uintptr_t result = patch_call_original(call);

    pthread_mutex_lock(&lock);
    HASH_FIND_PTR(sets, &call->self, set); /* the call may have dropped the last reference */
    if (set && set->users > 0)
        set->users--;
    pthread_mutex_unlock(&lock);
    return result;
}

static uintptr_t use(const struct call *call) {
    return call_in_turn(call, NULL);
}

static uintptr_t request(const struct call *call) {
    return call_in_turn(call, &(bool){true});
}

static uintptr_t end(const struct call *call) {
    return call_in_turn(call, &(bool){false});
}

static uintptr_t deallocate(const struct call *call) {
    if (!is_forked) {
        pthread_mutex_lock(&lock);
        struct set *set = take_turn(call->self);
        if (set)
            HASH_DEL(sets, set);
        pthread_mutex_unlock(&lock);
        free(set);
    }
    return patch_call_original(call);
}

static const struct hook SET_HOOKS[] = {
    {"addAllocation:", use, HOOK_ALWAYS},       {"addAllocations:count:", use, HOOK_ALWAYS},
    {"removeAllocation:", use, HOOK_ALWAYS},    {"removeAllocations:count:", use, HOOK_ALWAYS},
    {"removeAllAllocations", use, HOOK_ALWAYS}, {"commit", use, HOOK_ALWAYS},
    {"allocatedSize", use, HOOK_ALWAYS},        {"allocationCount", use, HOOK_ALWAYS},
    {"allAllocations", use, HOOK_ALWAYS},       {"containsAllocation:", use, HOOK_ALWAYS},
    {"requestResidency", request, HOOK_ALWAYS}, {"endResidency", end, HOOK_ALWAYS},
    {"dealloc", deallocate, HOOK_ALWAYS},       {NULL},
};

static void note_fork(void) {
    is_forked = true;
}

static void watch_forks(void) {
    if (pthread_atfork(NULL, NULL, note_fork) != 0)
        note_fork(); /* for want of knowing */
}

static void track(id object) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    struct set *set =
        !is_forked && patch_class_of(object, SET_HOOKS) ? calloc(1, sizeof *set) : NULL;
    if (!set)
        return;
    set->object = object;
    pthread_mutex_lock(&lock);
    HASH_ADD_PTR(sets, object, set);
    if (!set->hh.tbl)
        free(set);
    pthread_mutex_unlock(&lock);
}

uintptr_t residency_new_set(const struct call *call) {
    id object = (id)patch_call_original(call);
    if (object && keep_alive_is_wanted())
        track(object);
    return (uintptr_t)object;
}

/* The worker's turn. */

/* Entered and left with the lock. False if the set is empty, as MLX's are until it wires. */
static bool visit(struct set *set, bool renew) {
    set->has_worker = true;
    pthread_mutex_unlock(&lock);
    bool has_members = send_to(set->object, "allocationCount") > 0;
    if (has_members && renew)
        send_to(set->object, "requestResidency");
    pthread_mutex_lock(&lock);
    set->has_worker = false;
    pthread_cond_broadcast(&worker_left);
    return has_members;
}

enum resident residency_survey(bool renew) {
    enum resident found = RESIDENT_NOTHING;
    is_surveying = true;
    pthread_mutex_lock(&lock);
    for (struct set *set = sets; set && governor_is_active(); set = set->hh.next) {
        if (set->is_resident && set->users > 0)
            found = RESIDENT_CHANGING;
        else if (set->is_resident && visit(set, renew) && found == RESIDENT_NOTHING)
            found = RESIDENT_SOMETHING;
    }
    pthread_mutex_unlock(&lock);
    is_surveying = false;
    return found;
}
