/* torn SCENARIO SYMBOL: SYMBOL starts to fail for good between a move's unmap and its map, so that
 * the block's addresses lead nowhere. Work must then be refused, and not fault. */
#include <limits.h>

#include "tests/stress/programs/crew.h"
#include "tests/stress/programs/scene.h"

enum {
    TEARS_UNDER_LOAD = 4,
    STEPS_BETWEEN_TEARS = 300,
    COPY_MILLISECONDS = 20,
};

static const char *symbol;

/* The first call of a move is for the mapping that it copies to. */
static void break_driver(void) {
    cudasim_fail(symbol, 1, INT_MAX, CUDA_ERROR_OUT_OF_MEMORY);
}

static void mend_driver(void) {
    cudasim_fail(symbol, 0, 0, CUDA_SUCCESS);
}

static CUresult submit_harmless_kernel(const struct scene *scene, const struct block *block) {
    CUdeviceptr address = block->address;
    uint32_t count = WINDOW_WORDS, amount = 0;
    return cuLaunchKernel(scene->kernels.add, 1, 1, 1, 1, 1, 1, 0, scene->lane.stream,
                          (void *[]){&address, &count, &amount}, NULL);
}

static void check_refusals(const struct scene *scene, const struct block *block) {
    uint32_t word;
    unsigned type = 0;
    CHECK(submit_harmless_kernel(scene, block) == CUDA_ERROR_OUT_OF_MEMORY);
    CHECK(cuMemsetD32(block->address, 0, 1) == CUDA_ERROR_OUT_OF_MEMORY);
    CHECK(cuMemcpyDtoH(&word, block->address, sizeof word) == CUDA_ERROR_OUT_OF_MEMORY);
    MUST(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, block->address));
    CHECK(type == CU_MEMORYTYPE_DEVICE);
    MUST(cuCtxSynchronize());
}

static struct block *tear_in_a_spill(struct scene *scene) {
    scene_open(scene);
    struct block *block = scene_add_block(scene);
    scene_add_block(scene);
    break_driver();
    CUdeviceptr intruder;
    if (cuMemAlloc(&intruder, SCENE_BLOCK_BYTES) == CUDA_SUCCESS)
        MUST(cuMemFree(intruder));
    check_refusals(scene, block);
    return block;
}

static void spill(void) {
    struct scene scene;
    struct block *block = tear_in_a_spill(&scene);
    mend_driver();
    block_check_words(block, &scene.lane);
    scene_spill(&scene, block);
    scene_close(&scene);
}

/* With the torn block gone, nothing is left that could fault. */
static void free_torn(void) {
    struct scene scene;
    scene_free(&scene, tear_in_a_spill(&scene), false);
    block_check_words(&scene.blocks[1], &scene.lane);
    mend_driver();
    scene_close(&scene);
}

static void restore(void) {
    struct scene scene;
    scene_open(&scene);
    struct block *block = scene_add_block(&scene);
    scene_spill(&scene, block);
    break_driver();
    AWAIT(submit_harmless_kernel(&scene, block) != CUDA_SUCCESS);
    check_refusals(&scene, block);
    mend_driver();
    block_check_words(block, &scene.lane);
    scene_restore(&scene, block);
    scene_close(&scene);
}

/* The driver breaks during a move's copy. If this thread is too slow for that, nothing tears. */
static bool try_to_tear(void) {
    crew_run(PACE_CHURN, STEPS_BETWEEN_TEARS);
    cudasim_delay("cuMemcpyAsync", COPY_MILLISECONDS);
    uint64_t repeats = gpu_repeats(), moves = gpu_moves_begun();
    AWAIT(gpu_moves_begun() > moves);
    cudasim_fail(symbol, 0, INT_MAX, CUDA_ERROR_OUT_OF_MEMORY);
    cudasim_delay("cuMemcpyAsync", 0);
    uint64_t goal_steps = crew_steps() + STEPS_BETWEEN_TEARS;
    AWAIT(gpu_repeats() > repeats || crew_steps() >= goal_steps);
    mend_driver();
    return gpu_repeats() > repeats;
}

static void under_load(void) {
    struct stage stage = {.may_be_refused = true};
    gpu_use_primary_context();
    crew_start(&stage, 1);
    gpu_tolerate(CUDA_ERROR_OUT_OF_MEMORY);
    for (int tear = 0; tear < TEARS_UNDER_LOAD; tear++)
        AWAIT(try_to_tear());
    crew_stop();
    gpu_await_empty_books();
}

int main(int count, char **arguments) {
    static const struct scenario SCENARIOS[] = {
        {"spill", spill}, {"free", free_torn}, {"restore", restore}, {"load", under_load}, {0}};
    CHECK(count == 3);
    symbol = arguments[2];
    scenario_named(SCENARIOS, arguments[1])();
    return 0;
}
