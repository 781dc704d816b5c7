#include "shim/host/service.h"

#include <errno.h>
#include <inttypes.h>

#include "shim/config.h"
#include "shim/host/activity.h"
#include "shim/host/beneath.h"
#include "shim/host/blocks.h"
#include "shim/host/cache.h"
#include "shim/host/glibc.h"
#include "shim/host/label.h"
#include "shim/host/marks.h"
#include "shim/host/observer.h"
#include "shim/host/side_doors.h"
#include "shim/host_memory.h"
#include "shim/log.h"
#include "shim/os/linux.h"

#define EXIT_PATIENCE_NS SECOND
#define NOT_GOVERNING "not governing host memory, because "

enum {
    /* Each may need a mapping, and the program must keep its part of the kernel's usual 65,530. */
    MOST_LIVE_BLOCKS = 32768
};

static _Atomic enum {
    PASSING, /* at first, when off, and after standing down */
    PROBING,
    PROBE_ARRIVED,
    OBSERVING,
    SERVING,
} state;

static _Atomic uint64_t served, reused;

/* A fork waits for the worker's trim, since tcmalloc has no fork handlers of its own. */
static pthread_mutex_t trim_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_uint trims_barred;

/* For the hooks. */

void service_note_served(bool is_reused) {
    served++;
    reused += is_reused;
}

/* The C library's own large buffers are left to it, since their frees could start no worker. */
bool service_admits(uint64_t size, const void *caller) {
    if (state == PROBING)
        state = PROBE_ARRIVED;
    if ((state != SERVING && state != OBSERVING) || activity_is_c_library(caller))
        return false;
    activity_note_request(size);
    if (state == OBSERVING)
        served++;
    return state == SERVING && marks_count() < MOST_LIVE_BLOCKS;
}

/* For the core. */

static void hold(uint64_t most_cached_bytes) {
    cache_set_ceiling(state == SERVING ? most_cached_bytes : 0);
}

/* Until the worker has shared the ceiling out. */
static void hold_whole_ceiling(void) {
    hold(config()->reuse ? config()->cache_limit_bytes : 0);
}

static bool trim(const char *why) {
    pthread_mutex_lock(&trim_lock);
    bool may_trim = trims_barred == 0;
    if (may_trim) {
        cache_empty(why);
        (config()->mode == MODE_OBSERVE ? host_observer_note_idle : beneath_trim)();
    }
    pthread_mutex_unlock(&trim_lock);
    return may_trim;
}

static struct host_usage measure(void) {
    struct cache_figures cache = cache_figures();
    return (struct host_usage){cache.live_bytes, cache.cached_bytes, cache.most_held_bytes,
                               cache.released_bytes};
}

static void note_lookup(void *library, const char *name) {
    struct side_door door =
        state == SERVING ? side_doors_find_at_lookup(library, name) : NO_SIDE_DOOR;
    if (!door.text[0] || atomic_exchange(&state, PASSING) == PASSING)
        return;
    LOG(LOG_WARN, "lookup", NOT_GOVERNING "%s", door.text);
    cache_set_ceiling(0);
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

static const struct host_backend HOST_BACKEND = {hold, trim, measure, note_lookup, conclude};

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
    hold_whole_ceiling();
}

/* Start. */

/* A library before this one may pass calls on, as a profiler does, or keep them. Only a call can
 * tell. If it keeps them, its free would not know a pointer from another of these hooks. */
static bool calls_arrive(void) {
    if (os_in_same_library(malloc, calls_arrive))
        return true;
    state = PROBING;
    free(malloc(BLOCKS_LEAST_BYTES));
    if (atomic_exchange(&state, PASSING) == PROBE_ARRIVED)
        return true;
    const char *first = os_image_at(malloc).path;
    LOG(LOG_WARN, "lookup", NOT_GOVERNING "%s has a malloc of its own%s",
        first[0] ? first : "the program", first[0] ? ". Put it after vramgov in LD_PRELOAD" : "");
    return false;
}

static void begin_serving(void) {
    struct side_door door = side_doors_find_at_load();
    if (door.text[0] || !glibc_learn_form()) {
        LOG(LOG_WARN, "lookup", NOT_GOVERNING "%s",
            door.text[0] ? door.text : "the form of glibc's chunks could not be learnt");
        return;
    }
    glibc_steady_heaps();
    label_prepare();
    state = SERVING;
    hold_whole_ceiling();
}

static void start(void) {
    __typeof__(&vramgov_adopt_host_v1) adopt =
        os_symbol(os_loaded_library(NULL), "vramgov_adopt_host_v1");
    const struct host_core *core = adopt ? adopt(&HOST_BACKEND) : NULL;
    if (!core || pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child) != 0)
        return;
    beneath_examine();
    activity_prepare(core);
    if (!calls_arrive())
        return;
    if (config()->mode == MODE_ENFORCE) {
        begin_serving();
        return;
    }
    host_observer_prepare();
    state = OBSERVING;
}

/* Everything that needs the loader happens here. Inside malloc, its lock could deadlock with one
 * that the caller holds, such as Python's. */
__attribute__((constructor)) static void on_load(void) {
    int saved_errno = errno;
    if (config()->mode != MODE_OFF)
        start();
    errno = saved_errno;
}
