/* Limits on address space and on memory, and what vramgov's own threads take of them. */
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/integration/host/programs/scenario.h"

#define BULK (128 * MIB)

static void cache_much(void) {
    for (int round = 0; round < 2; round++)
        use_blocks(32, BULK / 32);
}

/* The argument names the call. */
static void set_limit(size_t bytes) {
    struct rlimit limit = {bytes, RLIM_INFINITY};
    if (scenario_argument_is("prlimit"))
        CHECK(prlimit(0, RLIMIT_AS, &limit, NULL) == 0);
    else
        CHECK(setrlimit(scenario_argument_is("data") ? RLIMIT_DATA : RLIMIT_AS, &limit) == 0);
}

static bool can_map(size_t bytes) {
    void *place = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return place != MAP_FAILED && munmap(place, bytes) == 0;
}

static void *do_nothing(void *unused) {
    return unused;
}

/* glibc maps a stack without calling any hook. */
static bool can_start_thread(size_t stack_bytes) {
    pthread_t thread;
    pthread_attr_t attributes;
    CHECK(!pthread_attr_init(&attributes) && !pthread_attr_setstacksize(&attributes, stack_bytes));
    return !pthread_create(&thread, &attributes, do_nothing, NULL) && !pthread_join(thread, NULL);
}

SCENARIO(a_limit_from_the_start) {
    set_limit(address_space_bytes() + BULK + 4 * MIB);
    cache_much();
    CHECK(thread_count() == 1 && can_start_thread(BULK) && can_map(BULK));
}

/* The worker has started by then, and keeps two stacks. */
SCENARIO(a_limit_that_comes_later) {
    size_t before = address_space_bytes();
    cache_much();
    set_limit(before + BULK + 24 * MIB);
    CHECK(can_start_thread(BULK) && can_map(BULK));
}

SCENARIO(a_limit_that_is_lifted) {
    set_limit(64 * BULK);
    CHECK(!malloc_is_governed());
    set_limit(RLIM_INFINITY);
    CHECK(malloc_is_governed());
}

/* As when another process sets it. */
SCENARIO(a_limit_that_passes_no_hook) {
    size_t before = address_space_bytes();
    cache_much();
    struct rlimit limit = {64 * BULK, RLIM_INFINITY};
    CHECK(syscall(SYS_prlimit64, 0, RLIMIT_AS, &limit, NULL) == 0);
    EVENTUALLY(address_space_bytes() < before + BULK / 2);
}

/* For a short idle time, so that the worker has reported, measured and trimmed. */
SCENARIO(the_worker_takes_no_arena) {
    pthread_attr_t attributes;
    size_t stack_bytes, resident = resident_bytes(), before = address_space_bytes();
    CHECK(!pthread_getattr_default_np(&attributes));
    CHECK(!pthread_attr_getstacksize(&attributes, &stack_bytes));
    use_blocks(32, MIB);
    EVENTUALLY(worker_count() == 1 && resident_bytes() < resident + 4 * MIB);
    EVENTUALLY(address_space_bytes() < before + 2 * stack_bytes + 8 * MIB);
}

/* vramgov reads the kernel's figures through this. */

static const char *hidden_path, *replacement;

int open(const char *path, int flags, ...) {
    if (hidden_path && strcmp(path, hidden_path) == 0)
        path = replacement;
    return (int)syscall(SYS_openat, AT_FDCWD, path, flags, 0600);
}

/* The argument is a path, a space, and the file to open in its place. */
SCENARIO(a_file_reads_otherwise) {
    char *words = strdup(scenario_argument());
    hidden_path = strsep(&words, " ");
    replacement = words;
    cache_much();
    EVENTUALLY(!malloc_is_governed());
    cache_much();
}

/* A cgroup, of which vramgov reads the limit with fopen. */

static bool is_in_cgroup;
static _Atomic bool limit_was_read;

FILE *fopen(const char *path, const char *mode) {
    static char group[] = "0::/", limit[] = "268435456";
    if (is_in_cgroup && strcmp(path, "/proc/self/cgroup") == 0)
        return fmemopen(group, strlen(group), mode);
    if (is_in_cgroup && strcmp(path, "/sys/fs/cgroup/memory.max") == 0) {
        limit_was_read = true;
        return fmemopen(limit, strlen(limit), mode);
    }
    return ((__typeof__(&fopen))dlsym(RTLD_NEXT, "fopen"))(path, mode);
}

/* The kernel takes offered pages before it would kill any process in the cgroup. */
SCENARIO(in_a_cgroup_of_256_mib) {
    is_in_cgroup = true;
    size_t before = resident_bytes();
    use_blocks(8, MIB);
    EVENTUALLY(limit_was_read);
    cache_much();
    CHECK(resident_bytes() > before + BULK / 2);
    CHECK(resident_bytes() - offered_bytes() < before + 20 * MIB);
}
