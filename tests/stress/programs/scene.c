#include "tests/stress/programs/scene.h"

enum {
    /* Rare enough that a test's failure meets the move, and not these uses. */
    NAPS_BETWEEN_USES = 200
};

void scene_open(struct scene *scene) {
    gpu_use_new_context();
    gpu_use_primary_context();
    *scene = (struct scene){gpu_load_kernels(), lane_open(false)};
}

void scene_close(struct scene *scene) {
    for (struct block *block = scene->blocks; block < scene->blocks + COUNT_OF(scene->blocks);
         block++) {
        if (!block->address)
            continue;
        block_check_pointer(block, 1);
        block_check_words(block, &scene->lane);
        scene_free(scene, block, false);
    }
    lane_finish(&scene->lane);
    gpu_await_empty_books();
}

struct block *scene_add_block(struct scene *scene) {
    struct block *block = scene->blocks;
    while (block->address)
        CHECK(++block < scene->blocks + COUNT_OF(scene->blocks));
    block_allocate(block, SCENE_BLOCK_BYTES, scene->lane.stream);
    scene_use(scene, block);
    return block;
}

void scene_use(struct scene *scene, struct block *block) {
    block_add(block, &scene->kernels, scene->lane.stream);
}

void scene_free(struct scene *scene, struct block *block, bool is_async) {
    if (is_async)
        MUST(cuMemFreeAsync(block->address, scene->lane.stream));
    else
        MUST(cuMemFree(block->address));
    block->address = 0;
}

/* A block of the limit's size pushes out all others. */
static bool try_to_spill(struct scene *scene, const struct block *block) {
    struct block intruder;
    block_allocate(&intruder, 2 * SCENE_BLOCK_BYTES, scene->lane.stream);
    bool is_spilled = block_is_spilled(block);
    scene_free(scene, &intruder, false);
    return is_spilled;
}

void scene_spill(struct scene *scene, const struct block *block) {
    AWAIT(try_to_spill(scene, block));
}

void scene_restore(struct scene *scene, struct block *block) {
    for (unsigned naps = 0; block_is_spilled(block); naps++) {
        if (naps % NAPS_BETWEEN_USES == 0)
            scene_use(scene, block);
        gpu_nap(naps, "the block to come back");
    }
}
