/* Anonymous memory from the kernel. Lengths are whole pages. A failure returns no extent. Nothing
 * here changes errno. */
#include <errno.h>
#include <linux/futex.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "base/units.h"
#include "policy/host_cache.h"
#include "shim/backends/host/host.h"

#define HUGE_PAGE (2 * MIB)
#define MOVE_STEP MIB

enum {
    ADVICE_PAGE_OUT = 21 /* since Linux 5.4 */
};

static struct extent outcome(void *start, uint64_t length) {
    return start == MAP_FAILED ? (struct extent){0} : (struct extent){(uintptr_t)start, length};
}

static bool advise(struct extent extent, int advice) {
    int saved_errno = errno;
    bool is_taken = next_allocator()->madvise((void *)extent.start, extent.length, advice) == 0;
    errno = saved_errno;
    return is_taken;
}

uint64_t pages_size(void) {
    return (uint64_t)getpagesize();
}

struct extent pages_within(uint64_t start, uint64_t length) {
    uint64_t first = round_up(start, pages_size());
    return (struct extent){first, sub_sat((start + length) & -pages_size(), first)};
}

struct extent pages_map(uint64_t length) {
    int saved_errno = errno;
    void *start = next_allocator()->mmap(NULL, length, PROT_READ | PROT_WRITE,
                                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    errno = saved_errno;
    return outcome(start, length);
}

struct extent pages_grow(struct extent old, uint64_t length) {
    int saved_errno = errno;
    void *start = mremap((void *)old.start, old.length, length, MREMAP_MAYMOVE);
    errno = saved_errno;
    return outcome(start, length);
}

static void copy_unless_zero(char *to, const char *from, size_t length) {
    if (from[0] != 0 || memcmp(from, from + 1, length - 1) != 0)
        memcpy(to, from, length);
}

void pages_move(struct extent from, uint64_t to) {
    for (uint64_t done = 0; done < from.length;) {
        struct extent piece = {from.start + done, min_u64(MOVE_STEP, from.length - done)};
        for (; from.start + done < extent_end(piece); done += pages_size())
            copy_unless_zero((char *)(to + done), (const char *)(from.start + done), pages_size());
        pages_release(piece);
    }
}

void pages_reset(struct extent extent) {
    int saved_errno = errno;
    next_allocator()->mprotect((void *)extent.start, extent.length, PROT_READ | PROT_WRITE);
    errno = saved_errno;
    advise(extent, MADV_DOFORK);
    advise(extent, MADV_KEEPONFORK);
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

/* Has the kernel compare the word, with a futex call that wakes and moves no waiter. Sandboxes
 * allow futex. */
bool pages_may_hold(const void *word, uint32_t value) {
    int saved_errno = errno;
    long result = syscall(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0L, word, value);
    bool is_ruled_out = result < 0 && (errno == EFAULT || errno == EAGAIN);
    errno = saved_errno;
    return !is_ruled_out;
}

void pages_offer(struct extent extent) {
    advise(extent, MADV_FREE);
}

/* MADV_PAGEOUT would also send written pages to swap. So with swap nothing is done; the kernel
 * takes offered pages first when it is short of memory. */
void pages_drop_offered(struct extent extent) {
    int saved_errno = errno;
    struct sysinfo system;
    if (sysinfo(&system) == 0 && system.totalswap == 0)
        advise(extent, ADVICE_PAGE_OUT);
    errno = saved_errno;
}

bool pages_drop(struct extent extent) {
    return advise(extent, MADV_DONTNEED);
}

bool pages_renew(struct extent extent) {
    int saved_errno = errno;
    void *start =
        next_allocator()->mmap((void *)extent.start, extent.length, PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    errno = saved_errno;
    return start != MAP_FAILED;
}

/* Unmapping a hole costs one more mapping, which the kernel may refuse. The pages are then
 * dropped. */
void pages_release(struct extent extent) {
    int saved_errno = errno;
    if (extent.length > 0 && next_allocator()->munmap((void *)extent.start, extent.length) != 0)
        pages_drop(extent);
    errno = saved_errno;
}

/* A huge page that is unmapped in part leaves RSS at once, but stays charged to the cgroup until
 * memory runs short. An offer of one of its pages has the kernel split it now. */
void pages_cut_off(struct extent extent) {
    if (extent.start % HUGE_PAGE != 0)
        pages_offer((struct extent){extent.start, pages_size()});
    if (extent_end(extent) % HUGE_PAGE != 0)
        pages_offer((struct extent){extent_end(extent) - pages_size(), pages_size()});
    pages_release(extent);
}
