/* What the kernel says of this process. Nothing here allocates. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* It only ends a test that has already failed. */
#define PATIENCE_MS 20000

#define EVENTUALLY(condition)                                                                      \
    for (long deadline_ms = now_ms() + PATIENCE_MS; !(condition); pause_ms(2)) {                   \
        if (now_ms() > deadline_ms)                                                                \
            CHECK(condition);                                                                      \
    }

long now_ms(void);
void pause_ms(long milliseconds);

/* Anonymous memory only, so that loading code adds no noise. */
size_t resident_bytes(void);
size_t peak_resident_bytes(void); /* of every kind */
size_t locked_bytes(void);
size_t offered_bytes(void); /* which the kernel may take back at any time */
size_t address_space_bytes(void);
long page_faults(void);

/* These take integers, since they are asked about blocks that have been freed. */
bool is_mapped(uintptr_t address);
bool is_resident(uintptr_t address);

int thread_count(void);
int worker_count(void);
long worker_context_switches(void);

/* Call it straight after a free. Only vramgov keeps a large block's mapping until malloc_trim, and
 * then gives it up: glibc unmaps at once, and the other allocators keep their addresses. */
bool was_cached(uintptr_t address);
bool malloc_is_governed(void);
