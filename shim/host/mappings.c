/* The program's own calls on its mappings and their limits. Each is noted and passed on. */
#include "shim/host/beneath.h"
#include "shim/host/growth.h"
#include "shim/host/loans.h"
#include "shim/host/marks.h"
#include "shim/host/service.h"
#include "shim/os/os.h"

enum {
    ADVICE_GUARD_INSTALL = 102 /* since Linux 6.13 */
};

OS_EXPORT void *mmap(void *address, size_t length, int protection, int flags, int file,
                     off_t offset) {
    if (flags & MAP_FIXED)
        marks_set_altered(address);
    if (protection & PROT_WRITE)
        growth_note_mapping(length);
    return beneath()->mmap(address, length, protection, flags, file, offset);
}

/* On a 64-bit system, each name that ends in 64 is the same function. */
OS_EXPORT void *mmap64(void *address, size_t length, int protection, int flags, int file,
                       off64_t offset) {
    return mmap(address, length, protection, flags, file, offset);
}

OS_EXPORT int munmap(void *address, size_t length) {
    growth_note_unmapping(length);
    return beneath()->munmap(address, length);
}

/* What these do to a block would pass to its next owner, so that block is not cached. */

OS_EXPORT int mprotect(void *address, size_t length, int protection) {
    marks_set_altered(address);
    return beneath()->mprotect(address, length, protection);
}

OS_EXPORT int pkey_mprotect(void *address, size_t length, int protection, int key) {
    marks_set_altered(address);
    return beneath()->pkey_mprotect(address, length, protection, key);
}

OS_EXPORT int mlock(const void *address, size_t length) {
    marks_set_altered(address);
    return beneath()->mlock(address, length);
}

OS_EXPORT int mlock2(const void *address, size_t length, unsigned flags) {
    marks_set_altered(address);
    return beneath()->mlock2(address, length, flags);
}

OS_EXPORT int madvise(void *address, size_t length, int advice) {
    if (advice == MADV_DONTFORK || advice == MADV_WIPEONFORK || advice == MADV_DONTDUMP ||
        advice == MADV_MERGEABLE || advice == ADVICE_GUARD_INSTALL)
        marks_set_altered(address);
    if (advice == MADV_HUGEPAGE)
        loans_note_huge_pages();
    return beneath()->madvise(address, length, advice);
}

/* Limits. */

static int after_setting(int result, __rlimit_resource_t resource) {
    if (result == 0 && (resource == RLIMIT_AS || resource == RLIMIT_DATA))
        service_check_limits();
    return result;
}

OS_EXPORT int setrlimit(__rlimit_resource_t resource, const struct rlimit *limit) {
    return after_setting(beneath()->setrlimit(resource, limit), resource);
}

OS_EXPORT int setrlimit64(__rlimit_resource_t resource, const struct rlimit64 *limit) {
    return setrlimit(resource, (const struct rlimit *)limit);
}

OS_EXPORT int prlimit(pid_t process, enum __rlimit_resource resource, const struct rlimit *limit,
                      struct rlimit *old) {
    return after_setting(beneath()->prlimit(process, resource, limit, old), resource);
}

OS_EXPORT int prlimit64(pid_t process, enum __rlimit_resource resource,
                        const struct rlimit64 *limit, struct rlimit64 *old) {
    return prlimit(process, resource, (const struct rlimit *)limit, (struct rlimit *)old);
}
