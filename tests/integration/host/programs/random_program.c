/* A program made of random phases. The scenario's argument is its seed. It prints a digest of what
 * it read back, its peak of resident memory and its page faults, which the test compares
 * between runs. On stderr it names each phase. */
#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/integration/host/programs/scenario.h"

enum {
    PHASES = 7,
    MOST_BLOCKS = 512,
    THREADS = 3,
};

struct block {
    char *start;
    size_t size, written;
    unsigned seed;
};

/* Each thread has its own, so that no outcome depends on scheduling. */
struct actor {
    unsigned seed;
    size_t budget; /* about how much a phase uses */
    uint64_t digest;
    struct block kept[MOST_BLOCKS];
    size_t kept_count;
    void **objects; /* a list of small ones */
};

static size_t between(struct actor *actor, size_t least, size_t most) {
    return least + (size_t)rand_r(&actor->seed) % (most - least + 1);
}

static bool one_in(struct actor *actor, size_t chances) {
    return between(actor, 1, chances) == 1;
}

static size_t some_size(struct actor *actor) {
    size_t least = LARGE << between(actor, 0, 7), size = between(actor, least, 2 * least);
    return size < actor->budget ? size : actor->budget;
}

/* Blocks. */

static struct block allocate(struct actor *actor, size_t size, size_t form) {
    struct block block = {.size = size, .seed = rand_r(&actor->seed)};
    block.start = form == 0   ? calloc(1, size)
                  : form == 1 ? memalign((size_t)64 << between(actor, 0, 7), size)
                              : malloc(size);
    CHECK(block.start);
    CHECK(form != 0 || (is_zero(block.start, 4 * KIB) && is_zero(block.start + size / 2, 4 * KIB)));
    return block;
}

static struct block written(struct block block, size_t bytes) {
    fill(block.start, block.written = bytes, block.seed);
    return block;
}

static void release(struct actor *actor, struct block block) {
    CHECK(holds(block.start, block.written, block.seed));
    actor->digest = actor->digest * 31 + (block.written ? block.start[block.written - 1] : 0);
    free(block.start);
}

static void keep(struct actor *actor, struct block block) {
    if (actor->kept_count < MOST_BLOCKS)
        actor->kept[actor->kept_count++] = block;
    else
        release(actor, block);
}

static size_t count_for(const struct actor *actor, size_t size) {
    return actor->budget / size < MOST_BLOCKS ? actor->budget / size : MOST_BLOCKS;
}

/* Phases. */

static void loads_a_file(struct actor *actor) {
    release(actor, written(allocate(actor, actor->budget, between(actor, 0, 3)), actor->budget));
}

static void serves_batches(struct actor *actor) {
    struct block blocks[MOST_BLOCKS];
    size_t size = some_size(actor), count = count_for(actor, size), form = between(actor, 0, 3);
    bool fills_at_once = one_in(actor, 2);
    for (size_t rounds = between(actor, 1, 3); rounds > 0; rounds--) {
        for (size_t i = 0; i < count; i++)
            blocks[i] = written(allocate(actor, size, form), fills_at_once ? size : 0);
        for (size_t i = 0; i < count && !fills_at_once; i++)
            blocks[i] = written(blocks[i], size);
        for (size_t i = 0; i < count; i++)
            release(actor, blocks[i]);
    }
}

static void churns(struct actor *actor) {
    struct block blocks[MOST_BLOCKS] = {0};
    size_t most = some_size(actor), count = count_for(actor, most);
    for (size_t step = 0; step < 4 * count; step++) {
        size_t size = between(actor, most / 4, most), i = between(actor, 0, count - 1);
        struct block next = written(allocate(actor, size, between(actor, 0, 7)), size);
        if (blocks[i].start)
            release(actor, blocks[i]);
        blocks[i] = next;
    }
    for (size_t i = 0; i < count; i++)
        if (blocks[i].start)
            (one_in(actor, 8) ? keep : release)(actor, blocks[i]);
}

static void keeps_sparse_buffers(struct actor *actor) {
    size_t size = some_size(actor), form = between(actor, 0, 3);
    for (size_t count = count_for(actor, size) * between(actor, 1, 3); count > 0; count--)
        keep(actor, written(allocate(actor, size, form), between(actor, 1, size / 16)));
}

static void grows_a_buffer(struct actor *actor) {
    size_t size = some_size(actor), step = between(actor, 1, 8);
    struct block block = written(allocate(actor, size, 2), size);
    while (block.size < actor->budget) {
        block.size += block.size / step;
        block.size = block.size < actor->budget ? block.size : actor->budget;
        CHECK(block.start = realloc(block.start, block.size));
        CHECK(holds(block.start, block.written, block.seed));
        block = written(block, block.size);
    }
    release(actor, block);
}

static void drops_objects(struct actor *actor) {
    /* The newest stays, and so keeps the heap from shrinking. */
    void **rest = actor->objects ? *actor->objects : NULL;
    for (void **next; rest; rest = next) {
        next = *rest;
        free(rest);
    }
    if (actor->objects)
        *actor->objects = NULL;
}

static void builds_objects(struct actor *actor) {
    size_t size = (size_t)256 << between(actor, 0, 8);
    for (size_t count = actor->budget / size; count > 0; count--) {
        void **object = filled(size, 0);
        *object = actor->objects;
        actor->objects = object;
    }
    if (one_in(actor, 2))
        drops_objects(actor);
}

static void maps_memory(struct actor *actor) {
    void *pieces[MOST_BLOCKS];
    size_t size = some_size(actor), count = count_for(actor, size);
    int flags = MAP_ANONYMOUS | (one_in(actor, 4) ? MAP_SHARED : MAP_PRIVATE);
    for (size_t i = 0; i < count; i++) {
        CHECK((pieces[i] = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0)) != MAP_FAILED);
        memset(pieces[i], 1, size);
    }
    for (size_t i = 0; i < count; i++)
        CHECK(munmap(pieces[i], size) == 0);
}

static void drops_what_it_kept(struct actor *actor) {
    while (actor->kept_count > 0)
        release(actor, actor->kept[--actor->kept_count]);
}

static void forks(struct actor *actor) {
    int status = 1;
    pid_t child = fork();
    if (child == 0) {
        actor->budget /= 4;
        drops_what_it_kept(actor);
        churns(actor);
        _exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void *help(void *helper) {
    churns(helper);
    serves_batches(helper);
    drops_what_it_kept(helper);
    return NULL;
}

/* One after the other, since the peak of threads that overlap is a matter of chance. */
static void starts_threads(struct actor *actor) {
    static struct actor helper;
    for (int i = 0; i < THREADS; i++) {
        pthread_t thread;
        helper = (struct actor){rand_r(&actor->seed), actor->budget / 2};
        CHECK(pthread_create(&thread, NULL, help, &helper) == 0 && !pthread_join(thread, NULL));
        actor->digest ^= helper.digest;
    }
}

/* The limit is the same in both runs, and leaves the bare program little to spare. */
static void maps_under_a_limit(struct actor *actor) {
    static size_t bare_bytes[PHASES], taken;
    const char *sizes = getenv("BARE_ADDRESS_SPACE");
    bare_bytes[taken] = address_space_bytes();
    for (size_t i = 0; sizes && i <= taken; i++)
        bare_bytes[taken] = strtoull(sizes, (char **)&sizes, 10);
    printf("address_space %zu\n", bare_bytes[taken]);
    CHECK(fflush(stdout) == 0);
    size_t size = 8 * actor->budget;
    struct rlimit usual, tight;
    CHECK(getrlimit(RLIMIT_AS, &usual) == 0);
    tight = (struct rlimit){bare_bytes[taken++] + size + 40 * MIB, usual.rlim_max};
    CHECK(setrlimit(RLIMIT_AS, &tight) == 0);
    void *place = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(place != MAP_FAILED && munmap(place, size) == 0);
    loads_a_file(actor);
    CHECK(setrlimit(RLIMIT_AS, &usual) == 0);
}

#define PHASE(name)                                                                                \
    { #name, name }
static const struct {
    const char *name;
    void (*run)(struct actor *);
} KINDS[] = {
    PHASE(loads_a_file),   PHASE(serves_batches),       PHASE(serves_batches),
    PHASE(churns),         PHASE(keeps_sparse_buffers), PHASE(grows_a_buffer),
    PHASE(builds_objects), PHASE(maps_memory),          PHASE(drops_what_it_kept),
    PHASE(forks),          PHASE(maps_under_a_limit),   PHASE(starts_threads),
};

SCENARIO(run) {
    static struct actor actor;
    actor.seed = (unsigned)scenario_number() * 2654435761U;
    for (int i = 0; i < PHASES; i++) {
        size_t kind = between(&actor, 0, COUNT(KINDS) - 1);
        actor.budget = between(&actor, 48, 96) * MIB;
        KINDS[kind].run(&actor);
        fprintf(stderr, "%s with %zu MiB: now %zu MiB, peak %zu MiB\n", KINDS[kind].name,
                actor.budget / MIB, resident_bytes() / MIB, peak_resident_bytes() / MIB);
    }
    drops_what_it_kept(&actor);
    printf("digest %lu\npeak %zu\nfaults %ld\n", (unsigned long)actor.digest, peak_resident_bytes(),
           page_faults());
}
