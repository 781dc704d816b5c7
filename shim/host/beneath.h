/* The allocator, and the system calls, that the program would have had without vramgov. */
#pragma once

#include <malloc.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "policy/hints.h"

/* glibc has all of these, so no lookup fails, which would allocate. */
#define BENEATH_FUNCTIONS(X)                                                                       \
    X(malloc)                                                                                      \
    X(calloc)                                                                                      \
    X(realloc)                                                                                     \
    X(free)                                                                                        \
    X(reallocarray)                                                                                \
    X(posix_memalign)                                                                              \
    X(aligned_alloc)                                                                               \
    X(memalign)                                                                                    \
    X(valloc)                                                                                      \
    X(pvalloc)                                                                                     \
    X(malloc_usable_size)                                                                          \
    X(malloc_trim)                                                                                 \
    X(mmap)                                                                                        \
    X(munmap)                                                                                      \
    X(mprotect)                                                                                    \
    X(pkey_mprotect)                                                                               \
    X(madvise)                                                                                     \
    X(mlock)                                                                                       \
    X(mlock2)                                                                                      \
    X(unshare)                                                                                     \
    X(setns)                                                                                       \
    X(setrlimit)                                                                                   \
    X(prlimit)

struct allocator {
#define FIELD(name) __typeof__(&name) name;
    BENEATH_FUNCTIONS(FIELD)
#undef FIELD
};

extern const struct allocator *_Atomic beneath_bound;
COLD const struct allocator *beneath_bind(void);

/* Safe before constructors have run. */
static inline const struct allocator *beneath(void) {
    const struct allocator *bound = atomic_load_explicit(&beneath_bound, memory_order_acquire);
    return bound ? bound : beneath_bind();
}

/* Looks up what the functions below need. It calls the loader, and they do not. */
void beneath_examine(void);

/* Whether malloc_usable_size knows its pointers, rather than being left to glibc. */
bool beneath_tells_sizes(void);

/* Has it give its free pages back to the kernel. */
void beneath_trim(void);
