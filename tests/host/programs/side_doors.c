/* Blocks that cross between the program and a plug-in whose calls go round vramgov. */
#include <malloc.h>
#include <pthread.h>

#include "tests/host/programs/plugin.h"
#include "tests/host/programs/scenario.h"

static const struct plugin PROGRAM = {memalign, realloc, malloc_usable_size, free};

/* The argument is the plug-in's file. */
static const struct plugin *open_plugin(int flags) {
    void *library = dlopen(scenario_argument(), RTLD_NOW | flags);
    CHECK(library);
    const struct plugin *plugin = dlsym(library, "plugin");
    CHECK(plugin);
    return plugin;
}

static const struct plugin *open_plugin_bound_to_glibc(void) {
    const struct plugin *plugin = open_plugin(RTLD_DEEPBIND);
    CHECK(strcmp(library_of(plugin->free), "libc.so.6") == 0);
    /* Every large block of glibc's is then a mapping too, and takes addresses that vramgov had. */
    CHECK(mallopt(M_MMAP_THRESHOLD, LARGE / 2));
    return plugin;
}

static const struct plugin *either(const struct plugin *plugin, unsigned *seed) {
    return rand_r(seed) % 2 ? plugin : &PROGRAM;
}

/* Few sizes, so that one address often holds the same size from the other side. */
static size_t some_size(unsigned *seed) {
    static const size_t sizes[] = {LARGE, LARGE, LARGE + 4 * KIB, 2 * LARGE, 2 * MIB, 100};
    return sizes[rand_r(seed) % COUNT(sizes)];
}

static void pass_a_block_around(const struct plugin *plugin, unsigned *seed) {
    static const size_t alignments[] = {16, 16, 64, 4096, 2 * MIB};
    size_t alignment = alignments[rand_r(seed) % COUNT(alignments)], size = some_size(seed);
    void *block = either(plugin, seed)->memalign(alignment, size);
    CHECK(is_aligned(block, alignment));
    for (int reallocs = rand_r(seed) % 3;; reallocs--) {
        size_t usable = either(plugin, seed)->usable_size(block);
        CHECK(usable >= size);
        ((char *)block)[usable - 1] = 1;
        fill(block, size, size);
        if (reallocs == 0)
            break;
        size_t old_size = size;
        block = either(plugin, seed)->realloc(block, size = some_size(seed));
        CHECK(holds(block, size < old_size ? size : old_size, old_size));
    }
    either(plugin, seed)->free(block);
}

static void pass_many_around(void) {
    const struct plugin *plugin = open_plugin_bound_to_glibc();
    unsigned seed = 1;
    for (int i = 0; i < 400; i++)
        pass_a_block_around(plugin, &seed);
}

/* For an emulator, whose RSS is its own. */
SCENARIO(blocks_cross_intact) {
    pass_many_around();
}

SCENARIO(blocks_cross_at_random) {
    size_t before = resident_bytes();
    pass_many_around();
    malloc_trim(0);
    CHECK(resident_bytes() < before + 2 * MIB);
}

/* Nothing tells vramgov of these frees, so its own records could pile up, or its padding. */
SCENARIO(the_plugin_frees_thousands) {
    const struct plugin *plugin = open_plugin_bound_to_glibc();
    size_t resident = resident_bytes(), mapped = address_space_bytes();
    for (size_t i = 0; i < 4000; i++)
        plugin->free(fill(memalign(16 << i % 10, LARGE + i % 97 * 16 * KIB), 1, 0));
    for (size_t i = 0; i < 100; i++)
        plugin->free(memalign(16 << i % 20, 2 * MIB + i * 4 * KIB));
    malloc_trim(0);
    CHECK(resident_bytes() < resident + MIB);
    CHECK(address_space_bytes() < mapped + 4 * MIB);
}

static void *use_small_blocks(void *unused) {
    static void *blocks[50000];
    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < COUNT(blocks); i++)
            blocks[i] = filled(200, i);
        for (size_t i = 0; i < COUNT(blocks); i++) {
            CHECK(holds(blocks[i], 200, i) && malloc_usable_size(blocks[i]) < KIB);
            free(blocks[i]);
        }
    }
    return unused;
}

/* A new thread gets a new heap, which the kernel puts in the hole that the large blocks left. */
SCENARIO(small_blocks_take_the_addresses_of_those_freed_unseen) {
    const struct plugin *plugin = open_plugin_bound_to_glibc();
    static void *blocks[1024];
    for (size_t i = 0; i < COUNT(blocks); i++)
        blocks[i] = malloc(LARGE);
    for (size_t i = 0; i < COUNT(blocks); i++)
        plugin->free(blocks[i]);
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, use_small_blocks, NULL) && !pthread_join(thread, NULL));
}

/* jemalloc fills the holes, and hands out the first byte of a mapping, with nothing before it. */
SCENARIO(bare_pages_take_the_addresses_of_blocks_freed_unseen) {
    const struct plugin *plugin = open_plugin(RTLD_DEEPBIND);
    use_blocks(1, LARGE);
    for (size_t size = 2 * MIB; size <= 32 * MIB; size += 2 * MIB)
        plugin->free(malloc(size - 4 * KIB));
    for (int i = 0; i < 20000; i++)
        CHECK(malloc_usable_size(malloc(4 * KIB)) == 4 * KIB);
}

SCENARIO(governing_goes_on) {
    open_plugin(RTLD_DEEPBIND);
    CHECK(malloc_is_governed());
}

static void hand_blocks_to(const struct plugin *plugin) {
    for (size_t size = LARGE; size <= 4 * MIB; size *= 2) {
        CHECK(!malloc_is_governed());
        plugin->free(filled(size, 0));
        plugin->free(fill(memalign(4096, size), size, 0));
    }
}

static void stand_down_on_opening(int flags) {
    CHECK(malloc_is_governed());
    void *older[] = {filled(MIB, 0), filled(MIB, 1)};
    use_blocks(2, MIB);
    const struct plugin *plugin = open_plugin(flags);
    hand_blocks_to(plugin);
    CHECK(malloc_usable_size(older[0]) >= MIB);
    free(older[0]);
    void *grown = realloc(older[1], 3 * MIB);
    CHECK(holds(grown, MIB, 1));
    free(grown);
}

SCENARIO(a_door_is_opened) {
    stand_down_on_opening(RTLD_LOCAL);
}

SCENARIO(a_deep_bound_door_is_opened) {
    stand_down_on_opening(RTLD_DEEPBIND);
}

/* The argument is the function's name. */
SCENARIO(an_own_free_is_looked_up) {
    CHECK(malloc_is_governed());
    void (*own_free)(void *, size_t, int) = dlsym(RTLD_DEFAULT, scenario_argument());
    CHECK(own_free);
    own_free(filled(MIB, 0), MIB, 0);
}

/* For a preloaded plug-in. A weak reference finds it without the dlsym that would warn vramgov. */
extern const struct plugin plugin __attribute__((weak));

SCENARIO(a_door_is_open_from_the_start) {
    CHECK(&plugin);
    hand_blocks_to(&plugin);
}
