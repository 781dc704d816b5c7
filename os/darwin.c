#include <crt_externs.h>
#include <dlfcn.h>
#include <errno.h>
#include <mach-o/dyld.h>
#include <mach-o/getsect.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/units.h"
#include "os/os.h"

/* Darwin has no public futex on all the releases that run Metal. All bells share these. */
static pthread_mutex_t bell_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t bell_rang = PTHREAD_COND_INITIALIZER;

void os_name_this_thread(const char *name) {
    os_is_own_thread = true;
    pthread_setname_np(name);
}

bool os_has_own_descriptors(void) {
    return false;
}

void os_call_with_own_descriptors(void (*function)(void *), void *argument) {
    function(argument);
}

bool os_bell_ring(struct os_bell *bell) {
    if (atomic_exchange(&bell->is_set, 1) != 0)
        return false;
    int saved_errno = errno;
    pthread_mutex_lock(&bell_lock);
    pthread_cond_broadcast(&bell_rang);
    pthread_mutex_unlock(&bell_lock);
    errno = saved_errno;
    return true;
}

void os_bell_wait(struct os_bell *bell, uint64_t deadline_ns) {
    int saved_errno = errno;
    uint64_t now_ns = os_now_ns();
    uint64_t wait_ns = deadline_ns > now_ns ? deadline_ns - now_ns : 0;
    struct timespec wait = {(time_t)(wait_ns / SECOND), (long)(wait_ns % SECOND)};
    pthread_mutex_lock(&bell_lock);
    if (!bell->is_set && deadline_ns == NEVER)
        pthread_cond_wait(&bell_rang, &bell_lock);
    else if (!bell->is_set && wait_ns > 0)
        pthread_cond_timedwait_relative_np(&bell_rang, &bell_lock, &wait);
    pthread_mutex_unlock(&bell_lock);
    errno = saved_errno;
}

/* A dylib cannot link to `environ` itself. */
char *const *os_environment(void) {
    return *_NSGetEnviron();
}

const char *os_program_name(void) {
    const char *name = getprogname();
    return name ? name : "";
}

os_dlsym_fn *os_dlsym(void) {
    return dlsym;
}

/* The segment __TEXT starts with the image's header, and holds all of its code. */
struct os_image os_image_at(const void *address) {
    Dl_info place;
    unsigned long size = 0;
    if (!dladdr(address, &place) || !getsegmentdata(place.dli_fbase, "__TEXT", &size))
        return (struct os_image){""};
    uintptr_t start = (uintptr_t)place.dli_fbase;
    return (struct os_image){place.dli_fname, start, start + size};
}

bool os_image_mentions(struct os_image image, const char *text) {
    unsigned long size = 0;
    const void *header = (const void *)image.start;
    const uint8_t *strings = header ? getsectiondata(header, "__TEXT", "__cstring", &size) : NULL;
    return strings && memmem(strings, size, text, strlen(text));
}

struct os_export os_export_at(const void *address) {
    Dl_info place;
    bool is_named = dladdr(address, &place) && place.dli_sname && place.dli_saddr == address;
    return (struct os_export){is_named ? place.dli_sname : "", 0};
}

bool os_has_library_like(const char *text) {
    const char *path;
    for (uint32_t i = 0; (path = _dyld_get_image_name(i)); i++)
        if (strstr(path, text))
            return true;
    return false;
}

uint64_t os_library_generation(void) {
    return _dyld_image_count();
}
