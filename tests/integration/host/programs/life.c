/* Large calls at awkward moments: before constructors, under glibc's locks, and during exit. */
#include <link.h>
#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>

#include "tests/integration/host/programs/neighbour.h"
#include "tests/integration/host/programs/scenario.h"

static void *earliest;

static void allocate_before_libc_is_constructed(void) {
    earliest = malloc(MIB);
}

__attribute__((section(".preinit_array"), used)) static void (*const at_the_very_start)(void) =
    allocate_before_libc_is_constructed;

SCENARIO(early_blocks_can_be_used_later) {
    void **early = neighbour_early_blocks;
    CHECK(is_zero(early[1], MIB) && is_aligned(early[2], 4096));
    void *blocks[] = {earliest, early[0], early[1], early[2]};
    for (size_t i = 0; i < COUNT(blocks); i++) {
        CHECK(malloc_usable_size(blocks[i]) >= MIB);
        void *block = fill(blocks[i], MIB, i);
        if (i % 2)
            block = realloc(block, 2 * MIB);
        CHECK(holds(block, MIB, i));
        free(block);
    }
}

static void run_a_wave_of_threads(void *(*run)(void *), size_t stack_size) {
    pthread_t threads[8];
    pthread_attr_t attributes;
    CHECK(!pthread_attr_init(&attributes) && !pthread_attr_setstacksize(&attributes, stack_size));
    for (size_t i = 0; i < COUNT(threads); i++)
        CHECK(pthread_create(&threads[i], &attributes, run, NULL) == 0);
    for (size_t i = 0; i < COUNT(threads); i++)
        CHECK(pthread_join(threads[i], NULL) == 0);
}

/* The argument is the stack size in MiB. Once glibc holds 40 MiB of old stacks, it frees their
 * threads' storage under the lock that starting a thread needs. */
SCENARIO(threads_with_large_storage_come_and_go) {
    void *library = dlopen("libthread_storage.so", RTLD_NOW);
    CHECK(library);
    for (int wave = 0; wave < 10; wave++)
        run_a_wave_of_threads(dlsym(library, "touch_storage"), scenario_number() * MIB);
}

static sem_t walk_began, walk_may_end;

static int sit(struct dl_phdr_info *library, size_t size, void *unused) {
    (void)library, (void)size, (void)unused;
    CHECK(sem_post(&walk_began) == 0 && sem_wait(&walk_may_end) == 0);
    return 1;
}

static void *walk(void *unused) {
    dl_iterate_phdr(sit, NULL);
    return unused;
}

SCENARIO(large_calls_during_a_walk_of_the_libraries) {
    pthread_t walker;
    CHECK(sem_init(&walk_began, 0, 0) == 0 && sem_init(&walk_may_end, 0, 0) == 0);
    CHECK(pthread_create(&walker, NULL, walk, NULL) == 0 && sem_wait(&walk_began) == 0);
    use_blocks(8, MIB);
    use_blocks(8, 2 * MIB);
    CHECK(sem_post(&walk_may_end) == 0 && pthread_join(walker, NULL) == 0);
}

static void *freed_at_exit;

static void free_in_exit_handler(void) {
    CHECK(holds(freed_at_exit, 5 * MIB, 2));
    free(freed_at_exit);
    use_blocks(8, MIB);
    puts("handled");
}

static void *churn(void *unused) {
    for (;;)
        use_blocks(4, MIB);
    return unused;
}

/* Unless the argument is `busy`, the first large free of all comes during exit. */
SCENARIO(large_frees_during_exit) {
    freed_at_exit = filled(5 * MIB, 2);
    neighbour_free_at_unload(filled(5 * MIB, 0));
    CHECK(atexit(free_in_exit_handler) == 0);
    if (scenario_argument_is("busy")) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, churn, NULL) == 0);
        use_blocks(8, MIB);
    }
    exit(7);
}

static void *leave_a_block(void *key) {
    CHECK(pthread_setspecific(*(pthread_key_t *)key, filled(5 * MIB, 0)) == 0);
    return NULL;
}

SCENARIO(a_large_free_as_a_thread_ends) {
    pthread_key_t key;
    pthread_t thread;
    size_t before = resident_bytes();
    CHECK(pthread_key_create(&key, free) == 0);
    CHECK(!pthread_create(&thread, NULL, leave_a_block, &key) && !pthread_join(thread, NULL));
    EVENTUALLY(resident_bytes() < before + 2 * MIB);
}
