#include "shim/host/backend.h"

#include <errno.h>
#include <inttypes.h>

#include "shim/config.h"
#include "shim/host/activity.h"
#include "shim/host/beneath.h"
#include "shim/host/cache.h"
#include "shim/host/label.h"
#include "shim/host/marks.h"
#include "shim/host/observer.h"
#include "shim/host/side_doors.h"
#include "shim/host_memory.h"
#include "shim/log.h"
#include "shim/os/linux.h"

/* glibc trims a heap at twice the largest mapped chunk that it has freed. Seeing no other large
 * one, it would shrink and grow its heaps all the time, so the probe doubles as that chunk. */
#define PROBE_BYTES (2 * MIB)
#define EXIT_PATIENCE_NS SECOND

enum {
    /* Each may need a mapping, and the program must keep its part of the kernel's usual 65,530. */
    MOST_LIVE_BLOCKS = 32768
};

static _Atomic enum {
    PASSING, /* at first, when off, and after standing down */
    PROBING,
    OBSERVING,
    SERVING,
} state;

static _Atomic uint64_t served, reused;

/* Held while the worker is inside the next allocator. tcmalloc has no fork handlers of its own. */
static pthread_mutex_t trim_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_uint trims_barred;

static void stand_down(const char *why) {
    if (atomic_exchange(&state, PASSING) == PASSING)
        return;
    LOG(LOG_WARN, "lookup", "not governing host memory, because %s", why);
    cache_set_ceiling(0);
}

/* For the hooks. */

void backend_note_served(bool is_reused) {
    served++;
    reused += is_reused;
}

static bool can_serve(void) {
    if (label_learn_form())
        return marks_count() < MOST_LIVE_BLOCKS;
    stand_down("glibc keeps its chunks in a form that vramgov does not know");
    return false;
}

bool backend_admits(uint64_t size, const void *caller) {
    if (state == PROBING) {
        state = config()->mode == MODE_OBSERVE ? OBSERVING : SERVING;
        return false;
    }
    if (state != PASSING)
        activity_note_request(size, caller);
    if (state == OBSERVING)
        served++;
    return state == SERVING && can_serve();
}

/* For the core. */

static void hold(uint64_t most_cached_bytes) {
    cache_set_ceiling(state == SERVING && config()->reuse ? most_cached_bytes : 0);
}

static void trim_when_idle(void) {
    cache_empty("idle");
    pthread_mutex_lock(&trim_lock);
    if (trims_barred == 0)
        (config()->mode == MODE_OBSERVE ? host_observer_note_idle : beneath_trim)();
    pthread_mutex_unlock(&trim_lock);
}

static void note_lookup(void *library, const char *name) {
    struct side_door door =
        state == SERVING ? side_doors_find_at_lookup(library, name) : NO_SIDE_DOOR;
    if (door.text[0])
        stand_down(door.text);
}

/* The next allocator's destructors are about to run. */
static void conclude(void) {
    trims_barred++;
    if (os_lock_within(&trim_lock, EXIT_PATIENCE_NS))
        pthread_mutex_unlock(&trim_lock);
    struct cache_figures cache = cache_figures();
    if (config()->mode == MODE_OBSERVE)
        host_observer_report(served);
    else
        LOG(LOG_INFO, "exit",
            "exit: %" PRIu64 " host blocks, %" PRIu64
            " of them from the cache; at most %s live and %s cached; released %s",
            (uint64_t)served, (uint64_t)reused, units_size(cache.most_live_bytes).text,
            units_size(cache.most_cached_bytes).text, units_size(cache.released_bytes).text);
}

static const struct host_backend HOST_BACKEND = {hold, trim_when_idle, note_lookup, conclude};

/* Fork. */

static void before_fork(void) {
    trims_barred++;
    pthread_mutex_lock(&trim_lock);
    pthread_mutex_unlock(&trim_lock);
    cache_before_fork();
}

static void after_fork_in_parent(void) {
    cache_after_fork_in_parent();
    trims_barred--;
}

static void after_fork_in_child(void) {
    pthread_mutex_init(&trim_lock, NULL);
    trims_barred = 0;
    served = reused = 0;
    activity_forget_in_child();
    cache_after_fork_in_child();
    hold(config()->cache_limit_bytes);
}

/* Start. */

/* A library before this one may pass calls on, as a profiler does, or keep them. Only a call can
 * tell. If it keeps them, its free would not know a pointer from another of these hooks. */
static void probe(void) {
    state = PROBING;
    free(malloc(PROBE_BYTES));
    if (state != PROBING)
        return;
    const char *first = os_image_at(malloc).path;
    LOG(LOG_WARN, "lookup", "not governing host memory, because %s has a malloc of its own%s",
        first[0] ? first : "the program", first[0] ? ". Put it after vramgov in LD_PRELOAD" : "");
    state = PASSING;
}

static void start(void) {
    __typeof__(&vramgov_adopt_host_v1) adopt =
        os_symbol(os_loaded_library(NULL), "vramgov_adopt_host_v1");
    host_work_fn *note_work = adopt ? adopt(&HOST_BACKEND) : NULL;
    if (!note_work || pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child) != 0)
        return;
    beneath_examine();
    activity_prepare(note_work);
    label_prepare();
    host_observer_prepare();
    struct side_door door = side_doors_find_at_load();
    probe();
    if (door.text[0])
        stand_down(door.text);
    hold(config()->cache_limit_bytes);
}

/* Everything that needs the loader happens here. Inside malloc, its lock could deadlock with one
 * that the caller holds, such as Python's. */
__attribute__((constructor)) static void on_load(void) {
    int saved_errno = errno;
    if (config()->mode != MODE_OFF)
        start();
    errno = saved_errno;
}
