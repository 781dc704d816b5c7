#include "shim/cuda/recency/uses.h"

#include <stdatomic.h>
#include <string.h>

#include "shim/config.h"
#include "shim/cuda/recency/layouts.h"
#include "shim/cuda/recency/touches.h"
#include "shim/cuda/spill/ability.h"
#include "shim/governor.h"
#include "shim/os/os.h"

/* Asked at every launch. */
bool uses_are_wanted(void) {
    static _Atomic enum {
        UNDECIDED,
        YES,
        NO
    } answer;
    if (answer == UNDECIDED)
        answer = ability_is_wanted() ||
                         (config()->mode == MODE_ENFORCE && config_at_start()->keep_alive_ns)
                     ? YES
                     : NO;
    return answer == YES;
}

static void touch(const struct uses *uses, uint64_t address) {
    touches_note(address, uses->now_ns);
}

/* What revokes spill may also unload kernels unseen, and then no layout can be trusted. */
bool uses_are_worth_reading(void) {
    return touches_any_watched() && !ability_is_revoked();
}

bool uses_begin(struct uses *uses) {
    if (!uses_are_wanted())
        return false;
    governor_note_submission();
    if (!uses_are_worth_reading() || !governor_is_active())
        return false;
    *uses = (struct uses){touch, os_now_ns()};
    return true;
}

void uses_of_address(const struct uses *uses, CUdeviceptr address) {
    if (touches_is_watched(address))
        uses->take(uses, address);
}

void uses_of_addresses(const struct uses *uses, const CUdeviceptr *addresses, size_t count) {
    for (size_t i = 0; i < count; i++)
        uses_of_address(uses, addresses[i]);
}

void uses_of_bytes(const struct uses *uses, const void *bytes, size_t size, size_t offset) {
    CUdeviceptr word;
    for (size_t at = -offset % sizeof word; at + sizeof word <= size; at += sizeof word) {
        memcpy(&word, (const char *)bytes + at, sizeof word);
        uses_of_address(uses, word);
    }
}

static void uses_of_buffer(const struct uses *uses, void **extra) {
    const void *buffer = NULL;
    const size_t *size = NULL;
    for (; extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
        if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER)
            buffer = extra[1];
        else if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE)
            size = extra[1];
    }
    if (buffer && size)
        uses_of_bytes(uses, buffer, *size, 0);
}

void uses_of_launch(const struct uses *uses, void *kernel, void **parameters, void **extra) {
    if (!parameters) {
        if (extra)
            uses_of_buffer(uses, extra);
        return;
    }
    const struct layout *layout = layouts_lock(kernel);
    for (size_t i = 0; layout && i < layout->count; i++)
        uses_of_bytes(uses, parameters[i], layout->parameters[i].size,
                      layout->parameters[i].offset);
    layouts_unlock();
}

void uses_of_launches(const struct uses *uses, const CUDA_LAUNCH_PARAMS *launches, unsigned count) {
    for (unsigned i = 0; i < count; i++)
        uses_of_launch(uses, launches[i].function, launches[i].kernelParams, NULL);
}

void uses_of_side(const struct uses *uses, CUmemorytype type, CUdeviceptr address) {
    if (type == CU_MEMORYTYPE_DEVICE || type == CU_MEMORYTYPE_UNIFIED)
        uses_of_address(uses, address);
}

void uses_of_batch(const struct uses *uses, const CUDA_MEMCPY3D_BATCH_OP *copies, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (copies[i].src.type == CU_MEMCPY_OPERAND_TYPE_POINTER)
            uses_of_address(uses, copies[i].src.op.ptr.ptr);
        if (copies[i].dst.type == CU_MEMCPY_OPERAND_TYPE_POINTER)
            uses_of_address(uses, copies[i].dst.op.ptr.ptr);
    }
}

/* Those that name an address have it in the same place. */
void uses_of_stream_operations(const struct uses *uses, const CUstreamBatchMemOpParams *operations,
                               unsigned count) {
    for (unsigned i = 0; i < count; i++)
        uses_of_address(uses, operations[i].waitValue.address);
}
