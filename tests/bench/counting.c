/* counting WORKLOAD...: prints the system calls and host allocations that a thread makes in STEPS
 * warm steps, and the host bytes that it took to set the workload up. */
#include <malloc.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/bench/workload.h"
#include "tests/support/programs/check.h"

enum {
    STEPS = 100000
};

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);

static _Thread_local long allocations;

void *malloc(size_t size) {
    allocations++;
    return __libc_malloc(size);
}

void *calloc(size_t count, size_t size) {
    allocations++;
    return __libc_calloc(count, size);
}

void *realloc(void *block, size_t size) {
    allocations++;
    return __libc_realloc(block, size);
}

static size_t heap_bytes(void) {
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

/* Stops around no steps, and then around many, so that the stops' own calls can be taken off. */
static void work_between_stops(char **words) {
    workload_prepare(words[0]);
    size_t bytes = heap_bytes();
    struct workload workload = workload_of(words);
    bytes = heap_bytes() - bytes - malloc_usable_size(workload.blocks) -
            malloc_usable_size(workload.turns);
    CHECK(ptrace(PTRACE_TRACEME, 0, NULL, NULL) == 0);
    long before = allocations;
    raise(SIGUSR1);
    raise(SIGUSR1);
    workload.step(&workload, STEPS);
    raise(SIGUSR1);
    printf("%ld %zu\n", allocations - before, bytes);
}

static long calls_until_stop(pid_t child) {
    for (long entries_and_exits = 0;; entries_and_exits++) {
        int status;
        CHECK(ptrace(PTRACE_SYSCALL, child, NULL, NULL) == 0);
        CHECK(waitpid(child, &status, 0) == child && WIFSTOPPED(status));
        if (WSTOPSIG(status) == SIGUSR1)
            return entries_and_exits / 2;
    }
}

int main(int count, char **words) {
    CHECK(count > 1);
    pid_t child = fork();
    if (child == 0) {
        work_between_stops(words + 1);
        return 0;
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && WIFSTOPPED(status));
    long of_a_stop = calls_until_stop(child);
    printf("%ld ", calls_until_stop(child) - of_a_stop);
    fflush(stdout);
    CHECK(ptrace(PTRACE_DETACH, child, NULL, NULL) == 0);
    return waitpid(child, &status, 0) != child || status != 0;
}
