/* Programs that a cache in front of glibc could make bigger or slower. Each prints one figure of
 * the kernel's, which the test compares with the bare run's. */
#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/integration/host/programs/scenario.h"

#define BULK (160 * MIB)

static void *blocks[BULK / LARGE];

static void print_peak(void) {
    printf("%zu\n", peak_resident_bytes());
}

/* As the second word of the scenario's argument says, such as "40 calloc". */
static void *allocate(size_t size) {
    if (strstr(scenario_argument(), "calloc"))
        return calloc(1, size);
    void *block = NULL;
    if (strstr(scenario_argument(), "posix_memalign"))
        CHECK(posix_memalign(&block, 64, size) == 0);
    return block ? block : malloc(size);
}

/* The first word, in MiB. */
static size_t block_size(void) {
    return scenario_number() * MIB;
}

/* Three rounds, so that even the largest size is known to repeat, and is cached. */
static void fill_the_cache(size_t size) {
    for (int round = 0; round < 3; round++) {
        for (size_t i = 0; i < BULK / size; i++)
            blocks[i] = filled(size, 0);
        for (size_t i = 0; i < BULK / size; i++)
            free(blocks[i]);
    }
}

static void *build_objects(void *unused) {
    static void *newest;
    for (size_t i = 0; i < BULK / 512; i++) {
        void **object = filled(512, 0);
        *object = newest;
        newest = object;
    }
    return unused;
}

/* Sparse buffers. */

static void hold_sparse_buffers(size_t bytes) {
    for (size_t i = 0; i < bytes / block_size(); i++) {
        char *block = blocks[i] = allocate(block_size());
        for (size_t offset = 0; offset < block_size(); offset += MIB)
            fill(block + offset, 8 * KIB, 0);
    }
}

SCENARIO(sparse_buffers) {
    use_blocks(4, MIB);
    hold_sparse_buffers(4 * BULK);
    print_peak();
}

SCENARIO(sparse_buffers_after_dense_ones_and_then_objects) {
    fill_the_cache(block_size());
    hold_sparse_buffers(BULK);
    build_objects(NULL);
    print_peak();
}

/* As NumPy does for its arrays. glibc unmaps blocks of this size, and the advice with them. */
SCENARIO(sparse_buffers_after_arrays_with_huge_pages) {
    for (int round = 0; round < 3; round++) {
        char *array = malloc(BULK);
        madvise(array - (uintptr_t)array % getpagesize(), BULK, MADV_HUGEPAGE);
        free(fill(array, BULK, 0));
    }
    use_blocks(1, 4 * MIB);
    hold_sparse_buffers(BULK);
    build_objects(NULL);
    print_peak();
}

SCENARIO(sparse_buffers_and_a_fork_and_then_objects) {
    int line[2];
    fill_the_cache(block_size());
    hold_sparse_buffers(BULK);
    CHECK(pipe(line) == 0);
    if (fork() == 0)
        _exit(close(line[1]) || read(line[0], line, 1));
    build_objects(NULL);
    print_peak();
    CHECK(close(line[1]) == 0 && wait(NULL) > 0);
}

/* Growth of other memory. */

/* Evicting the unwritten ones makes no room. */
SCENARIO(objects_after_unwritten_and_written_blocks) {
    static void *unwritten[100];
    use_blocks(4, MIB);
    for (size_t i = 0; i < COUNT(unwritten); i++)
        unwritten[i] = malloc(8 * MIB);
    for (size_t i = 0; i < BULK / block_size(); i++)
        blocks[i] = fill(allocate(block_size()), block_size(), 0);
    for (size_t i = 0; i < COUNT(unwritten); i++)
        free(unwritten[i]);
    for (size_t i = 0; i < BULK / block_size(); i++)
        free(blocks[i]);
    build_objects(NULL);
    print_peak();
}

SCENARIO(objects_after_large_blocks) {
    fill_the_cache(block_size());
    build_objects(NULL);
    print_peak();
}

SCENARIO(objects_on_another_thread_after_large_blocks) {
    pthread_t thread;
    fill_the_cache(block_size());
    CHECK(!pthread_create(&thread, NULL, build_objects, NULL) && !pthread_join(thread, NULL));
    print_peak();
}

static void use_a_mapping(size_t written_bytes) {
    void *place = mmap(NULL, BULK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(place != MAP_FAILED && munmap(fill(place, written_bytes, 0), BULK) == 0);
}

SCENARIO(large_blocks_and_full_mappings_in_turn) {
    for (int round = 0; round < 5; round++) {
        fill_the_cache(block_size());
        use_a_mapping(BULK);
    }
    print_peak();
}

/* The last object keeps the heap from shrinking, so glibc has the others' pages to give. */
SCENARIO(large_blocks_after_objects) {
    static void *objects[BULK / (8 * KIB)];
    for (size_t i = 0; i < COUNT(objects); i++)
        objects[i] = filled(8 * KIB, 0);
    for (size_t i = 0; i + 1 < COUNT(objects); i++)
        free(objects[i]);
    for (size_t i = 0; i < BULK / block_size() - 1; i++)
        blocks[i] = fill(allocate(block_size()), block_size(), 0);
    print_peak();
}

/* realloc. */

/* The advice splits the mappings, as NumPy's does, and the kernel cannot move two as one. */
SCENARIO(a_buffer_cut_from_several_mappings_grows) {
    size_t size = BULK - 8 * MIB;
    use_blocks(1, size);
    for (int round = 0; round < 2; round++) {
        char *block = filled(size, 0), *page = block + size / 2;
        CHECK(madvise(page - (uintptr_t)page % getpagesize(), MIB, MADV_RANDOM) == 0);
        free(block);
    }
    void *block = realloc(filled(size, 1), BULK);
    CHECK(holds(block, size, 1));
    print_peak();
    free(block);
}

/* glibc's own buffer is not copied to make it one of vramgov's. */
SCENARIO(a_buffer_of_the_c_librarys_grows) {
    char *text = fill(malloc(BULK / 4), BULK / 4, 0);
    text[BULK / 4 - 1] = '\0';
    char *copy = strdup(text);
    CHECK(copy = realloc(copy, BULK));
    CHECK(strcmp(copy, text) == 0);
    print_peak();
    free(copy);
    free(text);
}

/* Steady working sets. These print the page faults of their steady part. */

static void print_faults_of(void (*step)(void), int warm_up_steps, int steps) {
    CHECK(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0) == 0);
    for (int i = 0; i < warm_up_steps; i++)
        step();
    long before = page_faults();
    for (int i = 0; i < steps; i++)
        step();
    printf("%ld\n", page_faults() - before);
}

/* One conversation's layers grow by a few tokens, or it ends and another begins. */
static void take_a_turn(void) {
    static void *layers[24][4];
    static size_t tokens[COUNT(layers)];
    static unsigned seed = 1;
    size_t i = rand_r(&seed) % COUNT(layers);
    bool is_new = tokens[i] == 0 || rand_r(&seed) % 4 == 0;
    tokens[i] = is_new ? 130U + rand_r(&seed) % 770 : tokens[i] + 1 + rand_r(&seed) % 30;
    void *next[COUNT(layers[i])];
    size_t size = tokens[i] * scenario_number() * KIB;
    for (size_t layer = 0; layer < COUNT(next); layer++)
        next[layer] = memset(allocate(size), 1, size);
    for (size_t layer = 0; layer < COUNT(next); layer++) {
        free(layers[i][layer]);
        layers[i][layer] = next[layer];
    }
}

/* The first word is the KiB of a token. */
SCENARIO(conversations) {
    print_faults_of(take_a_turn, 400, 1000);
}

static void fill_a_batch_late(void) {
    size_t count = 32 / scenario_number();
    for (size_t i = 0; i < count; i++)
        blocks[i] = allocate(block_size());
    for (size_t i = 0; i < count; i++)
        memset(blocks[i], 1, block_size());
    for (size_t i = 0; i < count; i++)
        free(blocks[i]);
}

SCENARIO(batches_that_are_filled_late) {
    print_faults_of(fill_a_batch_late, 20, 20);
}

static void use_a_block_and_a_sparse_mapping(void) {
    use_blocks(1, block_size());
    use_a_mapping(8 * KIB);
}

SCENARIO(a_sparse_mapping_in_each_request) {
    print_faults_of(use_a_block_and_a_sparse_mapping, 10, 30);
}

static void grow_a_buffer(void) {
    void *block = NULL;
    for (size_t size = 64 * KIB; size <= block_size(); size *= 2)
        memset(block = realloc(block, size), 1, size);
    free(block);
}

SCENARIO(a_buffer_that_doubles_in_each_request) {
    print_faults_of(grow_a_buffer, 10, 50);
}

static void use_objects(void) {
    for (size_t i = 0; i < 400; i++)
        blocks[i] = filled(32 * KIB, 0);
    for (size_t i = 0; i < 400; i++)
        free(blocks[i]);
}

/* The large free raises the threshold at which glibc shrinks its heap. */
SCENARIO(objects_that_come_and_go_after_a_large_free) {
    use_blocks(1, block_size());
    print_faults_of(use_objects, 2, 20);
}

static void write_to_a_memory_stream(void) {
    static char text[MIB];
    char *buffer;
    size_t size;
    FILE *stream = open_memstream(&buffer, &size);
    CHECK(stream && fwrite(text, 1, MIB, stream) == MIB && fclose(stream) == 0);
    free(buffer);
}

/* The C library allocates and frees their buffers itself. */
SCENARIO(memory_streams) {
    print_faults_of(write_to_a_memory_stream, 10, 100);
}
