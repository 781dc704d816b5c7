#include "tests/bench/workload.h"

#include <stdbool.h>

#include "tests/support/programs/check.h"
#include "tests/support/programs/quick_driver.h"

enum {
    TURNS = 200000, /* a multiple of every count of blocks that is measured */
    PARAMETERS = 8,
};

static const char PTX[] = ".version 6.0\n.target sm_52\n.address_size 64\n"
                          ".visible .entry rest(.param .u64 a, .param .u64 b, .param .u64 c,"
                          " .param .u64 d, .param .u64 e, .param .u64 f, .param .u64 g,"
                          " .param .u64 h)\n{\nret;\n}\n";

static CUcontext context;

static bool is(const char *word, const char *name) {
    return strcmp(word, name) == 0;
}

void workload_prepare_thread(void) {
    SUCCEEDS(cuCtxSetCurrent(context));
}

void workload_prepare(const char *kind) {
    SUCCEEDS(cuInit(0));
    SUCCEEDS(cuDevicePrimaryCtxRetain(&context, 0));
    SUCCEEDS(cuCtxSetCurrent(context));
    if (!is(kind, "launch"))
        quick_driver_take_over_memory();
}

static struct workload with_turns(void (*step)(struct workload *, long), const char *order,
                                  uint32_t count) {
    struct workload workload = {step, calloc(count, sizeof(CUdeviceptr)),
                                calloc(TURNS, sizeof(uint32_t))};
    CHECK(workload.blocks && workload.turns && count > 0);
    unsigned seed = 1;
    for (uint32_t i = 0; i < TURNS; i++)
        workload.turns[i] = is(order, "newest")   ? count - 1
                            : is(order, "oldest") ? i % count
                                                  : rand_r(&seed) % count;
    return workload;
}

static uint32_t take_turn(struct workload *workload) {
    workload->next_turn = workload->next_turn == TURNS - 1 ? 0 : workload->next_turn + 1;
    return workload->turns[workload->next_turn];
}

static void step_pairs(struct workload *workload, long times) {
    for (; times > 0; times--) {
        CUdeviceptr *block = &workload->blocks[take_turn(workload)];
        SUCCEEDS(cuMemFree(*block));
        SUCCEEDS(cuMemAlloc(block, workload->size));
    }
}

static struct workload pairs(const char *order, uint32_t count, size_t size) {
    struct workload workload = with_turns(step_pairs, order, count);
    workload.size = size;
    for (uint32_t i = 0; i < count; i++)
        SUCCEEDS(cuMemAlloc(&workload.blocks[i], size));
    return workload;
}

static size_t nth_size(uint32_t n) {
    return 2 * MIB + (size_t)n * 512;
}

static void step_sizes(struct workload *workload, long times) {
    for (CUdeviceptr block; times > 0; times--) {
        SUCCEEDS(cuMemAlloc(&block, nth_size(take_turn(workload))));
        SUCCEEDS(cuMemFree(block));
    }
}

static struct workload sizes(uint32_t count) {
    struct workload workload = with_turns(step_sizes, "random", count);
    for (uint32_t i = 0; i < count; i++)
        SUCCEEDS(cuMemAlloc(&workload.blocks[i], nth_size(i)));
    for (uint32_t i = 0; i < count; i++)
        SUCCEEDS(cuMemFree(workload.blocks[i]));
    return workload;
}

static void step_launches(struct workload *workload, long times) {
    void *parameters[PARAMETERS];
    for (int i = 0; i < PARAMETERS; i++)
        parameters[i] = &workload->arguments[i];
    for (; times > 0; times--)
        SUCCEEDS(cuLaunchKernel(workload->kernel, 1, 1, 1, 1, 1, 1, 0, NULL, parameters, NULL));
}

static struct workload launches(void) {
    static CUfunction kernel;
    CUmodule module;
    SUCCEEDS(cuCtxSetCurrent(context));
    if (!kernel) {
        SUCCEEDS(cuModuleLoadData(&module, PTX));
        SUCCEEDS(cuModuleGetFunction(&kernel, module, "rest"));
        quick_driver_take_over_kernel(kernel);
    }
    struct workload workload = {step_launches, .kernel = kernel};
    for (int i = 0; i < PARAMETERS; i++)
        SUCCEEDS(cuMemAlloc(&workload.arguments[i], 4 * MIB));
    return workload;
}

struct workload workload_of(char **words) {
    struct workload workload =
        is(words[0], "launch") ? launches()
        : is(words[0], "sizes")
            ? sizes(strtoul(words[1], NULL, 10))
            : pairs(words[0], strtoul(words[1], NULL, 10), strtoul(words[2], NULL, 10));
    workload.step(&workload, 100);
    return workload;
}
