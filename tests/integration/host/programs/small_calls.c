/* Small calls take none of vramgov's locks, which lock_counter.c counts, and make no system call.
 */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/integration/host/programs/scenario.h"

static long locks_taken(void) {
    static long (*count)(void);
    if (!count)
        count = dlsym(RTLD_DEFAULT, "locks_taken_by_this_thread");
    CHECK(count);
    return count();
}

/* Enough blocks at once to fall at every offset in a page, where a large one might be. */
static void make_small_calls(void) {
    static void *blocks[1024];
    for (size_t i = 0; i < COUNT(blocks); i++)
        blocks[i] = i % 2 ? malloc(8) : calloc(1, 8);
    for (size_t i = 0; i < COUNT(blocks); i++) {
        CHECK(malloc_usable_size(blocks[i]) >= 8);
        free(realloc(blocks[i], 40));
    }
    for (size_t alignment = 16; alignment <= 64 * KIB; alignment *= 2)
        free(memalign(alignment, 100));
    free(valloc(100));
    free(malloc(LARGE - 1));
    free(NULL);
}

/* Gives glibc a heap that it will neither grow nor shrink, and vramgov a live block and a cache
 * that is too small to have to give way. */
static void warm_up(void) {
    static void *live;
    CHECK(mallopt(M_MMAP_THRESHOLD, MIB) && mallopt(M_TRIM_THRESHOLD, 64 * MIB));
    use_blocks(4, MIB);
    live = filled(MIB, 0);
    CHECK(live);
    use_blocks(32, 100 * KIB);
    make_small_calls();
}

SCENARIO(take_no_lock) {
    warm_up();
    long before = locks_taken();
    make_small_calls();
    CHECK(locks_taken() == before);
    use_blocks(1, MIB);
    CHECK(locks_taken() > before); /* or the count could not see vramgov's lock */
}

/* glibc serves them once they are seen to come too fast to be filled. */
SCENARIO(scratch_buffers_soon_take_no_lock) {
    warm_up();
    long before = locks_taken();
    for (int i = 0; i < 200000; i++)
        free(fill(malloc(2 * LARGE), 1, 0));
    CHECK(locks_taken() - before < 100000);
}

static void allow_this_thread_only_to_exit(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
    };
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT(rules), rules}) ==
          0);
}

SCENARIO(make_no_system_call) {
    warm_up();
    allow_this_thread_only_to_exit();
    make_small_calls();
    _exit(0);
}
