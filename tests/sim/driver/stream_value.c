/* Streams that wait for a word of memory, or write one. In this work `to` is the address, `from`
 * the value and `value` the condition. */
#include "tests/sim/driver/sim.h"

enum {
    LONGEST_BATCH = 255
};

static bool is_met(uint64_t found, uint64_t wanted, unsigned condition, size_t size) {
    unsigned unused = 64 - 8 * (unsigned)size;
    found <<= unused;
    wanted <<= unused;
    switch (condition) {
    case CU_STREAM_WAIT_VALUE_GEQ:
        return (int64_t)(found - wanted) >= 0;
    case CU_STREAM_WAIT_VALUE_EQ:
        return found == wanted;
    case CU_STREAM_WAIT_VALUE_AND:
        return (found & wanted) != 0;
    default:
        return ~(found | wanted) >> unused != 0;
    }
}

static CUresult advance_wait(struct work *work) {
    uint64_t found;
    TRY(queue_sticky_error());
    TRY(word_load(work->stream.context, work->to, work->size, &found));
    return is_met(found, work->from, work->value, work->size) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

static CUresult advance_write(struct work *work) {
    return word_store(work->stream.context, work->to, work->size, work->from);
}

static CUresult check_word(CUstream stream, const struct work *work) {
    uint64_t unused;
    const struct region *region = region_around(work->to);
    REQUIRE(!region || region->kind != REGION_MANAGED);
    REQUIRE(word_load(stream->context, work->to, work->size, &unused) == CUDA_SUCCESS);
    return CUDA_SUCCESS;
}

static CUresult make_work(CUstream stream, const CUstreamBatchMemOpParams *operation,
                          struct work *work) {
    CUstreamBatchMemOpType type = operation->operation;
    *work = (struct work){0};
    if (type == CU_STREAM_MEM_OP_BARRIER)
        return CUDA_SUCCESS;
    bool waits = type == CU_STREAM_MEM_OP_WAIT_VALUE_32 || type == CU_STREAM_MEM_OP_WAIT_VALUE_64;
    bool is_wide =
        type == CU_STREAM_MEM_OP_WAIT_VALUE_64 || type == CU_STREAM_MEM_OP_WRITE_VALUE_64;
    REQUIRE(waits || is_wide || type == CU_STREAM_MEM_OP_WRITE_VALUE_32);
    const struct CUstreamMemOpWaitValueParams_st *word = &operation->waitValue; /* or a write's */
    REQUIRE(word->flags <=
            (waits ? CU_STREAM_WAIT_VALUE_NOR : CU_STREAM_WRITE_VALUE_NO_MEMORY_BARRIER));
    *work = (struct work){.advance = waits ? advance_wait : advance_write,
                          .to = word->address,
                          .from = is_wide ? word->value64 : word->value,
                          .size = is_wide ? sizeof(uint64_t) : sizeof(uint32_t),
                          .value = word->flags};
    return check_word(stream, work);
}

CUresult sim_cuStreamBatchMemOp_v2(CUstream stream, unsigned count,
                                   CUstreamBatchMemOpParams *operations, unsigned flags) {
    TRY(stream_resolve(stream, &stream));
    REQUIRE(operations && count <= LONGEST_BATCH && flags == 0);
    struct work work;
    for (unsigned i = 0; i < count; i++) /* all or none */
        TRY(make_work(stream, &operations[i], &work));
    for (unsigned i = 0; i < count; i++) {
        TRY(make_work(stream, &operations[i], &work));
        TRY(queue_submit(stream, work));
    }
    return CUDA_SUCCESS;
}

static CUresult submit_one(CUstream stream, CUstreamBatchMemOpType type, CUdeviceptr address,
                           uint64_t value, unsigned flags) {
    CUstreamBatchMemOpParams operation = {
        .waitValue = {type, address, .value64 = value, .flags = flags}};
    return sim_cuStreamBatchMemOp_v2(stream, 1, &operation, 0);
}

CUresult sim_cuStreamWaitValue32_v2(CUstream stream, CUdeviceptr address, cuuint32_t value,
                                    unsigned flags) {
    return submit_one(stream, CU_STREAM_MEM_OP_WAIT_VALUE_32, address, value, flags);
}

CUresult sim_cuStreamWaitValue64_v2(CUstream stream, CUdeviceptr address, cuuint64_t value,
                                    unsigned flags) {
    return submit_one(stream, CU_STREAM_MEM_OP_WAIT_VALUE_64, address, value, flags);
}

CUresult sim_cuStreamWriteValue32_v2(CUstream stream, CUdeviceptr address, cuuint32_t value,
                                     unsigned flags) {
    return submit_one(stream, CU_STREAM_MEM_OP_WRITE_VALUE_32, address, value, flags);
}

CUresult sim_cuStreamWriteValue64_v2(CUstream stream, CUdeviceptr address, cuuint64_t value,
                                     unsigned flags) {
    return submit_one(stream, CU_STREAM_MEM_OP_WRITE_VALUE_64, address, value, flags);
}
