/* The program's own system calls on its mappings, limits and namespaces. Each is noted and passed
 * on. */
#include <errno.h>

#include "base/units.h"
#include "os/os.h"
#include "shim/backends/host/host.h"
#include "shim/service/service.h"

/* From the worker's last step until the kernel has forgotten it. */
#define THREAD_EXIT_NS (100 * MILLISECOND)

enum {
    ADVICE_GUARD_INSTALL = 102 /* since Linux 6.13 */
};

OS_EXPORT void *mmap(void *address, size_t length, int protection, int flags, int file,
                     off_t offset) {
    if (flags & MAP_FIXED)
        page_bitmap_set_altered((uintptr_t)address);
    if (protection & PROT_WRITE)
        growth_note_mapping(length);
    return next_allocator()->mmap(address, length, protection, flags, file, offset);
}

/* On a 64-bit system, each name that ends in 64 is the same function. */
OS_EXPORT void *mmap64(void *address, size_t length, int protection, int flags, int file,
                       off64_t offset) {
    return mmap(address, length, protection, flags, file, offset);
}

OS_EXPORT int munmap(void *address, size_t length) {
    growth_note_unmapping(length);
    return next_allocator()->munmap(address, length);
}

/* The effect of these would pass to a block's next holder, so an altered block is not cached. */

OS_EXPORT int mprotect(void *address, size_t length, int protection) {
    page_bitmap_set_altered((uintptr_t)address);
    return next_allocator()->mprotect(address, length, protection);
}

OS_EXPORT int pkey_mprotect(void *address, size_t length, int protection, int key) {
    page_bitmap_set_altered((uintptr_t)address);
    return next_allocator()->pkey_mprotect(address, length, protection, key);
}

OS_EXPORT int mlock(const void *address, size_t length) {
    page_bitmap_set_altered((uintptr_t)address);
    return next_allocator()->mlock(address, length);
}

OS_EXPORT int mlock2(const void *address, size_t length, unsigned flags) {
    page_bitmap_set_altered((uintptr_t)address);
    return next_allocator()->mlock2(address, length, flags);
}

OS_EXPORT int madvise(void *address, size_t length, int advice) {
    if (advice == MADV_DONTFORK || advice == MADV_WIPEONFORK || advice == MADV_DONTDUMP ||
        advice == MADV_MERGEABLE || advice == ADVICE_GUARD_INSTALL)
        page_bitmap_set_altered((uintptr_t)address);
    if (advice == MADV_HUGEPAGE)
        reused_note_huge_pages();
    return next_allocator()->madvise(address, length, advice);
}

/* Limits. */

static int after_setting(int result, __rlimit_resource_t resource) {
    if (result == 0 && (resource == RLIMIT_AS || resource == RLIMIT_DATA))
        host_check_limits();
    return result;
}

OS_EXPORT int setrlimit(__rlimit_resource_t resource, const struct rlimit *limit) {
    return after_setting(next_allocator()->setrlimit(resource, limit), resource);
}

OS_EXPORT int setrlimit64(__rlimit_resource_t resource, const struct rlimit64 *limit) {
    return setrlimit(resource, (const struct rlimit *)limit);
}

OS_EXPORT int prlimit(pid_t pid, enum __rlimit_resource resource, const struct rlimit *limit,
                      struct rlimit *old) {
    return after_setting(next_allocator()->prlimit(pid, resource, limit, old), resource);
}

OS_EXPORT int prlimit64(pid_t pid, enum __rlimit_resource resource, const struct rlimit64 *limit,
                        struct rlimit64 *old) {
    return prlimit(pid, resource, (const struct rlimit *)limit, (struct rlimit *)old);
}

/* The kernel lets only a process of one thread change its user, mount or time namespace, as a
 * sandbox does. So the worker ends if it may be what stands in the way. */

static bool may_be_for_threads(int result) {
    return result != 0 && (errno == EINVAL || errno == EUSERS);
}

static int call_alone(int (*call)(int, int), int file, int flags) {
    int saved_errno = errno, result = call(file, flags);
    if (!may_be_for_threads(result))
        return result;
    struct os_thread_state saved = os_save_thread_state();
    bool has_left = host_memory_dismiss_worker();
    if (has_left)
        host_cache_empty("changing namespaces"); /* no idle trim comes without new work */
    uint64_t deadline_ns = os_now_ns() + THREAD_EXIT_NS;
    while (has_left && may_be_for_threads(result = call(file, flags)) && os_now_ns() < deadline_ns)
        os_sleep(100 * MICROSECOND);
    int error = has_left ? errno : saved.saved_errno;
    os_restore_thread_state(saved);
    errno = result == 0 ? saved_errno : error;
    return result;
}

static int next_unshare(int unused, int flags) {
    (void)unused;
    return next_allocator()->unshare(flags);
}

OS_EXPORT int unshare(int flags) {
    return call_alone(next_unshare, -1, flags);
}

OS_EXPORT int setns(int file, int kinds) {
    return call_alone(next_allocator()->setns, file, kinds);
}
