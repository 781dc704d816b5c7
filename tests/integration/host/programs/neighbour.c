#include "tests/integration/host/programs/neighbour.h"

#include <malloc.h>
#include <pthread.h>

#include "tests/support/programs/check.h"

void *neighbour_early_blocks[3];
static void *freed_at_unload;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void *touched(size_t size) {
    char *block = malloc(size);
    CHECK(block);
    block[0] = block[size - 1] = 1;
    return block;
}

void neighbour_allocate(void) {
    pthread_mutex_lock(&lock);
    free(touched(MIB / 2));
    pthread_mutex_unlock(&lock);
}

static void before_fork(void) {
    pthread_mutex_lock(&lock);
    free(touched(MIB / 2));
}

static void after_fork(void) {
    free(touched(MIB / 2));
    pthread_mutex_unlock(&lock);
}

void neighbour_watch_forks(void) {
    CHECK(pthread_atfork(before_fork, after_fork, after_fork) == 0);
}

void neighbour_free_at_unload(void *block) {
    freed_at_unload = block;
}

__attribute__((constructor)) static void on_load(void) {
    free(touched(8 * MIB));
    neighbour_early_blocks[0] = malloc(MIB);
    neighbour_early_blocks[1] = calloc(1, MIB);
    neighbour_early_blocks[2] = memalign(4096, MIB);
    if (getenv("NEIGHBOUR_WATCHES_FORKS"))
        neighbour_watch_forks();
}

__attribute__((destructor)) static void on_unload(void) {
    if (!freed_at_unload)
        return;
    free(realloc(freed_at_unload, 16 * MIB));
    free(touched(8 * MIB));
    puts("unloaded");
}
