#include "shim/host/backend.h"

#include <dlfcn.h>
#include <errno.h>
#include <inttypes.h>
#include <sys/auxv.h>

#include "shim/config.h"
#include "shim/host/beneath.h"
#include "shim/host/blocks.h"
#include "shim/host/cache.h"
#include "shim/host/marks.h"
#include "shim/host/observer.h"
#include "shim/host/side_doors.h"
#include "shim/host_memory.h"
#include "shim/log.h"
#include "shim/os/linux.h"

/* This much freed is one piece of work. Less is a small tool, or a health check: asyncio takes a
 * large buffer for every read from a socket. */
#define WORK_BYTES (4 * MIB)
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

static host_work_fn *note_work;
static _Atomic uint64_t bytes_since_work, served, reused;
static atomic_bool has_seen_work;

/* These free memory under locks that starting a thread needs. */
static struct os_image libc, libpthread, loader;

/* Held while the worker is inside the next allocator. tcmalloc has no fork handlers of its own. */
static pthread_mutex_t trim_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_uint trims_barred;

static void stand_down(const char *why) {
    if (atomic_exchange(&state, PASSING) == PASSING)
        return;
    LOG(LOG_WARN, "lookup", "not governing host memory, because %s", why);
    cache_set_ceiling(0);
}

/* Work. */

bool backend_can_start_worker(const void *caller) {
    return !os_image_holds(libc, caller) && !os_image_holds(libpthread, caller) &&
           !os_image_holds(loader, caller);
}

void backend_note_freed(uint64_t bytes, const void *caller) {
    if ((bytes_since_work += bytes) < WORK_BYTES || !backend_can_start_worker(caller))
        return;
    bytes_since_work = 0;
    note_work();
    has_seen_work = true;
}

bool backend_has_seen_work(void) {
    return has_seen_work;
}

void backend_note_served(bool is_reused) {
    served++;
    reused += is_reused;
}

bool backend_admits(uint64_t size, const void *caller) {
    if (state == PROBING)
        state = config()->mode == MODE_OBSERVE ? OBSERVING : SERVING;
    else if (state == OBSERVING) {
        served++;
        backend_note_freed(size, caller); /* its free will pass unseen */
    } else if (state == SERVING && !label_learn_form())
        stand_down("glibc keeps its chunks in a form that vramgov does not know");
    else if (state == SERVING)
        return marks_count() < MOST_LIVE_BLOCKS;
    return false;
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

static void note_lookup(void *library) {
    struct side_door door = state == SERVING ? side_doors_find_at_lookup(library) : NO_SIDE_DOOR;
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
    trims_barred = bytes_since_work = served = reused = 0;
    has_seen_work = false;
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
    note_work = adopt ? adopt(&HOST_BACKEND) : NULL;
    if (!note_work || pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child) != 0)
        return;
    libc = os_image_at(getauxval);
    libpthread = os_image_at(os_symbol(RTLD_NEXT, "pthread_join"));
    loader = os_image_at((void *)getauxval(AT_BASE));
    beneath_examine();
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
