#include "tests/stress/programs/stall.h"

#include <stdatomic.h>

#include "tests/stress/programs/recording.h"

enum {
    NO_ORDER = -1,
    JOBS_BEHIND = 8,
};

static atomic_int order = NO_ORDER;
static atomic_bool is_under_way;
static _Atomic CUdeviceptr flag_to_raise;

void stall_order(enum stall stall) {
    is_under_way = true;
    order = (int)stall;
}

bool stall_is_over(void) {
    return !is_under_way;
}

/* It asks for room first, which only a move could make. */
static void raise_flag(struct actor *actor, CUdeviceptr flag) {
    CUdeviceptr pressure = 0;
    if (recording_admit_unsafe_call(actor)) {
        pressure = actor_allocate(actor, 12 * MIB);
        recording_end_unsafe_call(actor);
    }
    MUST(cuStreamWriteValue32(actor->side_lane.stream, flag, 1, 0));
    if (pressure)
        MUST(cuMemFreeAsync(pressure, actor->side_lane.stream));
    lane_finish(&actor->side_lane);
}

static void wait_for_value(struct actor *actor, bool signals_itself) {
    MUST(cuStreamWaitValue32(actor->lane.stream, actor_flag(actor), 1, CU_STREAM_WAIT_VALUE_EQ));
    for (int i = 0; i < JOBS_BEHIND; i++)
        actor_work(actor);
    if (signals_itself)
        raise_flag(actor, actor_flag(actor));
    else
        flag_to_raise = actor_flag(actor);
    lane_finish(&actor->lane);
}

/* The kernel counts its rounds both in the block and in a register. */
static void run_persistent_kernel(struct actor *actor) {
    struct block *block = actor_block(actor, actor_random(actor, SLOTS));
    CUdeviceptr flag = actor_flag(actor), counter = block->address;
    CUdeviceptr total = counter + sizeof(uint32_t);
    MUST(cuMemsetD32Async(counter, 0, 2, actor->lane.stream));
    gpu_launch(actor->stage->kernels.spin, 1, actor->lane.stream,
               (void *[]){&flag, &counter, &total});
    CHECK(cuStreamQuery(actor->lane.stream) == CUDA_ERROR_NOT_READY);
    raise_flag(actor, flag);
    uint32_t rounds = lane_read(&actor->lane, total, 1)[0];
    CHECK(rounds > 1);
    block->words[0][0] = block->words[0][1] = rounds;
    block_check_words(block, &actor->lane);
}

static void carry_out(struct actor *actor, enum stall stall) {
    MUST(cuMemsetD32Async(actor_flag(actor), 0, 1, actor->lane.stream));
    lane_finish(&actor->lane);
    if (stall == STALL_PERSISTENT_KERNEL)
        run_persistent_kernel(actor);
    else
        wait_for_value(actor, stall == STALL_SIGNALLED_BY_SAME_THREAD);
    is_under_way = false;
}

void stall_attend(struct actor *actor) {
    if (actor->habits & HABIT_NEVER_WAITS_FOR_OTHERS) {
        CUdeviceptr flag = atomic_exchange(&flag_to_raise, 0);
        if (flag)
            raise_flag(actor, flag);
        return;
    }
    int stall = atomic_exchange(&order, NO_ORDER);
    if (stall != NO_ORDER)
        carry_out(actor, stall);
}
