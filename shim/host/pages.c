#include "shim/host/pages.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct extent outcome(void *start, uint64_t length) {
    return start == MAP_FAILED ? (struct extent){0} : (struct extent){(uintptr_t)start, length};
}

static struct extent map(uint64_t length) {
    void *start = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return outcome(start, length);
}

/* A hole costs one more mapping, which the kernel may refuse. The pages can go all the same. */
static void unmap(uint64_t start, uint64_t end) {
    if (end > start && munmap((void *)start, end - start) != 0)
        madvise((void *)start, end - start, MADV_DONTNEED);
}

/* Starts as far into a huge page as `like` does. */
static struct extent map_aligned(uint64_t length, uint64_t like) {
    struct extent wide = map(length + HUGE_PAGE - pages_size());
    if (wide.length == 0)
        return map(length);
    struct extent aligned = {wide.start + (like - wide.start) % HUGE_PAGE, length};
    unmap(wide.start, aligned.start);
    unmap(extent_end(aligned), extent_end(wide));
    return aligned;
}

uint64_t pages_size(void) {
    return (uint64_t)getpagesize();
}

struct extent pages_map_plain(uint64_t length) {
    int saved_errno = errno;
    struct extent extent = map(length);
    errno = saved_errno;
    return extent;
}

struct extent pages_map(uint64_t length) {
    if (length < HUGE_PAGE)
        return pages_map_plain(length);
    int saved_errno = errno;
    struct extent extent = map_aligned(length, 0);
    if (extent.length > 0)
        madvise((void *)extent.start, length, MADV_HUGEPAGE);
    errno = saved_errno;
    return extent;
}

static bool addresses_are_limited(void) {
    struct rlimit addresses, data;
    return getrlimit(RLIMIT_AS, &addresses) != 0 || addresses.rlim_cur != RLIM_INFINITY ||
           getrlimit(RLIMIT_DATA, &data) != 0 || data.rlim_cur != RLIM_INFINITY;
}

/* Huge pages survive only a move by a multiple of their size, so the place is reserved first. If
 * the move fails, the kernel may already have given that place to another thread. It is then left
 * alone, which a process that is short of addresses could not afford. */
static struct extent move(struct extent old, uint64_t length) {
    void *from = (void *)old.start;
    if (addresses_are_limited())
        return outcome(mremap(from, old.length, length, MREMAP_MAYMOVE), length);
    struct extent place = map_aligned(length, old.start);
    if (place.length == 0)
        return place;
    return outcome(
        mremap(from, old.length, length, MREMAP_MAYMOVE | MREMAP_FIXED, (void *)place.start),
        length);
}

struct extent pages_grow(struct extent old, uint64_t length) {
    int saved_errno = errno;
    struct extent grown = outcome(mremap((void *)old.start, old.length, length, 0), length);
    /* Any other error says that `old` is not one mapping, or may not grow anywhere. */
    if (grown.length == 0 && errno == ENOMEM)
        grown = move(old, length);
    if (grown.length >= HUGE_PAGE && old.length < HUGE_PAGE)
        madvise((void *)grown.start, length, MADV_HUGEPAGE);
    errno = saved_errno;
    return grown;
}

void pages_reset(struct extent extent) {
    int saved_errno = errno;
    mprotect((void *)extent.start, extent.length, PROT_READ | PROT_WRITE);
    madvise((void *)extent.start, extent.length, MADV_DOFORK);
    madvise((void *)extent.start, extent.length, MADV_KEEPONFORK);
    errno = saved_errno;
}

/* For anonymous memory, msync does nothing but refuse what is locked. The C library's wrapper is a
 * point of cancellation, which free must not be. */
bool pages_any_locked(struct extent extent) {
    int saved_errno = errno;
    bool is_refused =
        syscall(SYS_msync, extent.start, extent.length, MS_INVALIDATE) && errno == EBUSY;
    errno = saved_errno;
    return is_refused;
}

/* The kernel compares, and then wakes and moves no waiter. Sandboxes allow futex. */
bool pages_may_hold(const void *word, uint32_t value) {
    int saved_errno = errno;
    long result = syscall(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0L, word, value);
    bool is_ruled_out = result < 0 && (errno == EFAULT || errno == EAGAIN);
    errno = saved_errno;
    return !is_ruled_out;
}

bool pages_is_resident(uint64_t address) {
    int saved_errno = errno;
    unsigned char is_resident = 1;
    mincore((void *)(address - address % pages_size()), 1, &is_resident);
    errno = saved_errno;
    return is_resident & 1;
}

/* A huge page that is unmapped in part leaves RSS at once, but stays charged to the cgroup until
 * memory runs short. This advice has the kernel split it now. */
static void split_huge_page(uint64_t address) {
    madvise((void *)address, pages_size(), MADV_FREE);
}

void pages_release(struct extent extent) {
    if (extent.length == 0)
        return;
    int saved_errno = errno;
    if (extent.start % HUGE_PAGE != 0)
        split_huge_page(extent.start);
    if (extent_end(extent) % HUGE_PAGE != 0)
        split_huge_page(extent_end(extent) - pages_size());
    unmap(extent.start, extent_end(extent));
    errno = saved_errno;
}
