/* Counts the locks that libraries take, and forbids system calls. glibc's own locks are inlined, so
 * they are not counted. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/integration/host/programs/scenario.h"

static _Thread_local volatile long locks;

#define COUNTED(name, type)                                                                        \
    int name(type *lock) {                                                                         \
        static int (*_Atomic real)(type *);                                                        \
        if (!real)                                                                                 \
            real = dlsym(RTLD_NEXT, #name);                                                        \
        locks++;                                                                                   \
        return real(lock);                                                                         \
    }

COUNTED(pthread_mutex_lock, pthread_mutex_t)
COUNTED(pthread_mutex_trylock, pthread_mutex_t)
COUNTED(pthread_rwlock_rdlock, pthread_rwlock_t)
COUNTED(pthread_rwlock_wrlock, pthread_rwlock_t)
COUNTED(pthread_spin_lock, pthread_spinlock_t)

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
    locks = 0;
    make_small_calls();
    CHECK(locks == 0);
    use_blocks(1, MIB);
    CHECK(locks > 0); /* or the count could not see vramgov's lock */
}

/* glibc serves them once they are seen to come too fast to be filled. */
SCENARIO(scratch_buffers_soon_take_no_lock) {
    warm_up();
    locks = 0;
    for (int i = 0; i < 200000; i++)
        free(fill(malloc(2 * LARGE), 1, 0));
    CHECK(locks < 100000);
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
