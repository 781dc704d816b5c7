/* One fault of each kind that a sanitizer must report. */
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

static volatile int one = 1, shared;
static atomic_int has_written;

int read_past_the_end(void) {
    char *block = calloc(1, (size_t)one);
    int beyond = block[one] != 0;
    free(block);
    return beyond;
}

int overflow(void) {
    return INT_MAX + one;
}

/* Relaxed, so that the writes come in turn and yet are not ordered. */
static void *write_shared(void *unused) {
    shared = 1;
    atomic_store_explicit(&has_written, 1, memory_order_relaxed);
    return unused;
}

int race(void) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, write_shared, NULL) != 0)
        abort();
    while (!atomic_load_explicit(&has_written, memory_order_relaxed))
        continue;
    shared = 2;
    return pthread_join(thread, NULL);
}
