#include "shim/host/activity.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <sys/auxv.h>

#include "shim/config.h"
#include "shim/host/blocks.h"
#include "shim/host/pages.h"
#include "shim/os/linux.h"

/* This much freed is one piece of work. Less is a small tool, or a health check: asyncio takes a
 * large buffer for every read from a socket. */
#define WORK_BYTES (4 * MIB)

static host_work_fn *tell_core;
static _Atomic uint64_t bytes_since_work;
static atomic_bool has_begun;

/* These free memory under a lock that starting a thread needs. */
static struct os_image libc, libpthread, loader;
/* Where frees pass unseen, or through a wrapper that hides their caller, requests count instead. */
static bool counts_requests;

void activity_prepare(host_work_fn *note_work) {
    tell_core = note_work;
    libc = os_image_at(os_symbol(RTLD_NEXT, "getauxval"));
    libpthread = os_image_at(os_symbol(RTLD_NEXT, "pthread_join"));
    loader = os_image_at((void *)getauxval(AT_BASE));
    /* An executable's stub for free has no size. */
    bool is_wrapped = !os_in_same_library(free, activity_prepare) && os_export_at(free).size > 0;
    counts_requests = is_wrapped || config()->mode == MODE_OBSERVE;
}

void activity_forget_in_child(void) {
    bytes_since_work = 0;
    has_begun = false;
}

static bool is_c_library(const void *code) {
    return os_image_holds(libc, code) || os_image_holds(libpthread, code) ||
           os_image_holds(loader, code);
}

static void count(uint64_t bytes) {
    if (atomic_fetch_add(&bytes_since_work, bytes) + bytes < WORK_BYTES)
        return;
    bytes_since_work = 0;
    tell_core();
    has_begun = true;
}

void activity_note_request(uint64_t bytes, const void *caller) {
    if (counts_requests && !is_c_library(caller))
        count(bytes);
}

bool activity_may_cache_for(const void *caller) {
    return !is_c_library(caller);
}

/* A tool such as sort takes one large buffer in case it needs it. */
uint64_t activity_weigh(struct extent pages) {
    bool was_used = has_begun || pages_is_resident(pages.start + pages.length / 2);
    return was_used ? pages.length : BLOCKS_LEAST_BYTES;
}

void activity_note_free(uint64_t weight_bytes) {
    if (!counts_requests)
        count(weight_bytes);
}

bool activity_has_begun(void) {
    return has_begun;
}
