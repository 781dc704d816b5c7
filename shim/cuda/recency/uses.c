#include "shim/cuda/recency/uses.h"

#include <string.h>

#include "policy/hints.h"
#include "shim/config.h"
#include "shim/cuda/recency/layouts.h"
#include "shim/cuda/recency/touches.h"
#include "shim/cuda/spill/ability.h"
#include "shim/governor.h"
#include "shim/verdict.h"

static bool settings_want_uses(void) {
    return ability_is_wanted() ||
           (config()->mode == MODE_ENFORCE && config_at_start()->keep_alive_ns);
}

bool uses_are_wanted(void) {
    static struct verdict verdict;
    return verdict_of(&verdict, settings_want_uses);
}

/* What revokes spill may also unload kernels unseen, and then no layout can be trusted. */
bool uses_are_worth_reading(void) {
    return touches_any_watched() && !ability_is_revoked();
}

HOT APART static bool begin(struct uses *uses) {
    governor_note_submission();
    if (!uses_are_worth_reading() || !governor_is_active())
        return false;
    *uses = (struct uses){.now_ns = touches_now_ns()};
    return true;
}

bool uses_begin(struct uses *uses) {
    return uses_are_wanted() && begin(uses);
}

void uses_of_address(const struct uses *uses, CUdeviceptr address) {
    if (LIKELY(!uses->take))
        touches_note(address, uses->now_ns);
    else if (touches_is_watched(address))
        uses->take(uses, address);
}

void uses_of_addresses(const struct uses *uses, const CUdeviceptr *addresses, size_t count) {
    for (size_t i = 0; i < count; i++)
        uses_of_address(uses, addresses[i]);
}

static CUdeviceptr word_at(const void *bytes, size_t offset) {
    CUdeviceptr word;
    memcpy(&word, (const char *)bytes + offset, sizeof word);
    return word;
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
    for (size_t at = 0; buffer && size && at + sizeof(CUdeviceptr) <= *size;
         at += sizeof(CUdeviceptr))
        uses_of_address(uses, word_at(buffer, at));
}

static void uses_of_layout(const struct uses *uses, const struct layout *layout,
                           void **parameters) {
    const struct word *word = layout->words;
    for (size_t left = layout->count; left > 0; left--, word++)
        uses_of_address(uses, word_at(parameters[word->parameter], word->offset_in_it));
}

HOT APART void uses_of_launch(const struct uses *uses, void *kernel, void **parameters,
                              void **extra) {
    if (!parameters) {
        if (extra)
            uses_of_buffer(uses, extra);
        return;
    }
    const struct layout *layout = layouts_lock(kernel);
    if (layout && LIKELY(!uses->take)) /* with constants, for a tight loop */
        uses_of_layout(&(const struct uses){.now_ns = uses->now_ns}, layout, parameters);
    else if (layout)
        uses_of_layout(uses, layout, parameters);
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
