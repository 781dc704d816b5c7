/* Decides what counts as work on the host, and so when the worker may be started. `caller` is the
 * code that called the hook. Call these with no lock held. */
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/auxv.h>

#include "base/units.h"
#include "os/linux.h"
#include "os/os.h"
#include "policy/host_cache.h"
#include "policy/host_idle.h"
#include "shim/backends/host/host.h"
#include "shim/runtime/process.h"
#include "shim/service/service.h"

#define MAX_UNCHECKED_BYTES (32 * MIB)

static struct free_rate free_rate;
static atomic_bool has_begun;

static struct os_image libc, libpthread, loader;
/* Set where frees are not seen, or pass through a wrapper that hides their caller. Requests then
 * count as work in their place. */
static bool counts_requests;

void activity_prepare(bool sees_frees) {
    libc = os_image_at(os_symbol(RTLD_NEXT, "getauxval"));
    libpthread = os_image_at(os_symbol(RTLD_NEXT, "pthread_join"));
    loader = os_image_at((void *)getauxval(AT_BASE));
    /* An executable's stub for free has no size. */
    bool is_wrapped = !os_in_same_library(free, activity_prepare) && os_export_at(free).size > 0;
    counts_requests = is_wrapped || !sees_frees;
}

void activity_forget_in_child(void) {
    free_rate = (struct free_rate){0};
    has_begun = false;
}

bool activity_is_c_library(const void *caller) {
    return os_image_holds(libc, caller) || os_image_holds(libpthread, caller) ||
           os_image_holds(loader, caller);
}

bool activity_is_own_thread(void) {
    return os_is_own_thread && !process_is_governed();
}

void activity_count(uint64_t bytes) {
    enum free_rate_verdict verdict = free_rate_add(&free_rate, bytes, os_rough_now_ns());
    if (verdict == FREE_RATE_WORK || (verdict == FREE_RATE_TRICKLE && !host_memory_will_trim())) {
        host_memory_note_work();
        has_begun = true;
    }
}

void activity_note_request(uint64_t bytes) {
    if (counts_requests)
        activity_count(bytes);
}

static bool free_counts(const void *caller) {
    return !counts_requests && !activity_is_c_library(caller);
}

/* A tool such as sort allocates one large buffer and hardly touches it. Its free must not start the
 * worker. Nor may such buffers pile up in the cache, whose size is taken for resident memory. */
static bool is_hardly_used(struct extent pages) {
    return (!has_begun || host_cache_bytes() > MAX_UNCHECKED_BYTES) && pages.length >= 2 * MIB &&
           !residency_has(pages.start + pages.length / 2);
}

bool activity_may_cache(struct extent pages, const void *caller) {
    return free_counts(caller) ? !is_hardly_used(pages) : host_memory_will_trim();
}

void activity_note_free(uint64_t bytes, const void *caller) {
    if (free_counts(caller))
        activity_count(bytes);
}

bool activity_has_begun(void) {
    return has_begun;
}
