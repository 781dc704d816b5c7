/* Seeded threads trade blocks through a table, so most are freed by a thread that did not make
 * them. Every byte is checked. */
#include <malloc.h>
#include <pthread.h>

#include "tests/integration/host/programs/scenario.h"

enum {
    THREADS = 4,
    STEPS = 800,
};

static struct slot {
    pthread_mutex_t lock;
    void *block;
    size_t size;
    unsigned pattern;
} slots[48];

static size_t below(unsigned *seed, size_t bound) {
    return (size_t)rand_r(seed) % bound;
}

static size_t some_size(unsigned *seed) {
    size_t kind = below(seed, 32);
    if (kind == 0)
        return MIB + below(seed, 4 * MIB);
    if (kind < 6)
        return LARGE + below(seed, 2 * LARGE);
    if (kind < 10)
        return LARGE - 32 + below(seed, 64);
    return 1 + below(seed, 8 * KIB);
}

static void *some_block(unsigned *seed, size_t size) {
    size_t form = below(seed, 3), alignment = (size_t)16 << below(seed, 19);
    if (form == 0)
        return malloc(size);
    void *block = form == 1 ? calloc(1, size) : memalign(alignment, size);
    CHECK(form == 1 ? is_zero(block, size) : is_aligned(block, alignment));
    return block;
}

static void replace(struct slot *slot, unsigned *seed) {
    size_t size = some_size(seed);
    CHECK(!slot->block || holds(slot->block, slot->size, slot->pattern));
    if (below(seed, 3) == 0) {
        slot->block = realloc(slot->block, size);
        CHECK(holds(slot->block, size < slot->size ? size : slot->size, slot->pattern));
    } else {
        free(slot->block);
        slot->block = some_block(seed, size);
    }
    CHECK(malloc_usable_size(slot->block) >= size);
    slot->size = size;
    slot->pattern = rand_r(seed);
    fill(slot->block, size, slot->pattern);
}

static void *trade(void *first_seed) {
    unsigned seed = (uintptr_t)first_seed;
    for (int step = 0; step < STEPS; step++) {
        struct slot *slot = &slots[below(&seed, COUNT(slots))];
        pthread_mutex_lock(&slot->lock);
        replace(slot, &seed);
        pthread_mutex_unlock(&slot->lock);
        if (below(&seed, 500) == 0)
            malloc_trim(0);
    }
    return NULL;
}

/* The argument is the seed. */
SCENARIO(threads_trade_blocks) {
    pthread_t threads[THREADS];
    for (size_t i = 0; i < COUNT(slots); i++)
        pthread_mutex_init(&slots[i].lock, NULL);
    for (size_t i = 0; i < THREADS; i++)
        CHECK(!pthread_create(&threads[i], NULL, trade, (void *)(scenario_number() * THREADS + i)));
    for (size_t i = 0; i < THREADS; i++)
        CHECK(pthread_join(threads[i], NULL) == 0);
    for (size_t i = 0; i < COUNT(slots); i++) {
        CHECK(holds(slots[i].block, slots[i].size, slots[i].pattern));
        free(slots[i].block);
    }
}
