/* Blocks that cross between the program and a plug-in whose calls go round vramgov. */
#include <malloc.h>
#include <pthread.h>

#include "tests/integration/host/programs/plugin.h"
#include "tests/integration/host/programs/scenario.h"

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

SCENARIO(governing_goes_on) {
    open_plugin(RTLD_DEEPBIND);
    CHECK(malloc_is_governed());
}

/* For another allocator than glibc's. The blocks are older than the plug-in. */
static void hand_old_blocks_to_a_plugin(int flags) {
    use_blocks(32, MIB);
    void *blocks[] = {filled(MIB, 0), filled(40 * MIB, 0), fill(memalign(4096, MIB), MIB, 0)};
    const struct plugin *plugin = open_plugin(flags);
    for (size_t i = 0; i < COUNT(blocks); i++)
        plugin->free(blocks[i]);
    use_blocks(32, MIB);
}

SCENARIO(a_late_plugin_frees_old_blocks) {
    hand_old_blocks_to_a_plugin(RTLD_LOCAL);
}

SCENARIO(a_late_deep_bound_plugin_frees_old_blocks) {
    hand_old_blocks_to_a_plugin(RTLD_DEEPBIND);
}
