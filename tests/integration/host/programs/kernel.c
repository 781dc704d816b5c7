#include "tests/integration/host/programs/kernel.h"

#include <dirent.h>
#include <fcntl.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "tests/integration/host/programs/contents.h"
#include "tests/support/programs/check.h"

long now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

void pause_ms(long milliseconds) {
    usleep(milliseconds * 1000);
}

/* The number after `label`, or -1 if the file or the label is not there. */
static long number_in(const char *path, const char *label) {
    char text[8192] = "";
    int file = open(path, O_RDONLY);
    if (file < 0)
        return -1;
    const char *found = read(file, text, sizeof text - 1) > 0 ? strstr(text, label) : NULL;
    close(file);
    return found ? strtol(found + strlen(label), NULL, 10) : -1;
}

static size_t bytes_in(const char *path, const char *label) {
    long kib = number_in(path, label);
    CHECK(kib > 0);
    return (size_t)kib * 1024;
}

size_t resident_bytes(void) {
    return bytes_in("/proc/self/smaps_rollup", "\nAnonymous:");
}

size_t peak_resident_bytes(void) {
    return bytes_in("/proc/self/status", "\nVmHWM:");
}

size_t locked_bytes(void) {
    return (size_t)number_in("/proc/self/status", "\nVmLck:") * 1024;
}

size_t offered_bytes(void) {
    return (size_t)number_in("/proc/self/smaps_rollup", "\nLazyFree:") * 1024;
}

size_t address_space_bytes(void) {
    return bytes_in("/proc/self/status", "\nVmSize:");
}

long page_faults(void) {
    struct rusage usage;
    CHECK(getrusage(RUSAGE_THREAD, &usage) == 0);
    return usage.ru_minflt;
}

static int page_state(uintptr_t address) {
    unsigned char state;
    return mincore((void *)(address - address % getpagesize()), 1, &state) == 0 ? state & 1 : -1;
}

bool is_mapped(uintptr_t address) {
    return page_state(address) >= 0;
}

bool is_resident(uintptr_t address) {
    return page_state(address) == 1;
}

int thread_count(void) {
    return (int)number_in("/proc/self/status", "\nThreads:");
}

/* Adds up a figure over the threads named vramgov, or counts them if there is no label. */
static long sum_over_workers(const char *label) {
    _Alignas(struct dirent64) char entries[8192];
    int folder = open("/proc/self/task", O_RDONLY | O_DIRECTORY);
    long length = syscall(SYS_getdents64, folder, entries, sizeof entries), sum = 0;
    CHECK(length > 0 && close(folder) == 0);
    for (long offset = 0; offset < length;) {
        const struct dirent64 *entry = (const struct dirent64 *)(entries + offset);
        char path[320];
        snprintf(path, sizeof path, "/proc/self/task/%s/status", entry->d_name);
        if (number_in(path, "Name:\tvramgov\n") >= 0)
            sum += label ? number_in(path, label) : 1;
        offset += entry->d_reclen;
    }
    return sum;
}

int worker_count(void) {
    return (int)sum_over_workers(NULL);
}

long worker_context_switches(void) {
    return sum_over_workers("\nvoluntary_ctxt_switches:") +
           sum_over_workers("\nnonvoluntary_ctxt_switches:");
}

/* Left alone, glibc raises its threshold, and then keeps large blocks in a heap that it trims. */
static void fix_glibcs_threshold(void) {
    mallopt(M_MMAP_THRESHOLD, 128 * 1024);
}

bool was_cached(uintptr_t address) {
    bool kept = is_mapped(address);
    malloc_trim(0);
    return kept && !is_mapped(address);
}

bool malloc_is_governed(void) {
    fix_glibcs_threshold();
    void *block = filled(MIB, 0);
    uintptr_t address = (uintptr_t)block;
    free(block);
    return was_cached(address);
}
