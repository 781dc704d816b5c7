#include "tests/stress/programs/block.h"

#include <stdatomic.h>

#define PIECE_BYTES (64 * MIB)

CUdeviceptr block_window(const struct block *block, unsigned window) {
    size_t border = block->size > PIECE_BYTES + MIB ? PIECE_BYTES : MIB;
    size_t offsets[WINDOWS] = {0, border - WINDOW_BYTES / 2, block->size - WINDOW_BYTES};
    return block->address + offsets[window];
}

/* No two blocks start alike, so none passes on what an earlier one has left. */
void block_adopt(struct block *block, CUdeviceptr address, size_t size, CUstream stream) {
    static _Atomic uint64_t births;
    uint64_t random = ++births << 32;
    *block = (struct block){address, size};
    MUST(cuCtxGetCurrent(&block->context));
    for (unsigned window = 0; window < WINDOWS; window++) {
        uint32_t *words = block->words[window];
        for (size_t i = 0; i < WINDOW_WORDS; i++)
            words[i] = random_below(&random, UINT32_MAX);
        MUST(cuMemcpyHtoDAsync(block_window(block, window), words, WINDOW_BYTES, stream));
    }
}

void block_allocate(struct block *block, size_t size, CUstream stream) {
    CUdeviceptr address;
    MUST(cuMemAlloc(&address, size));
    block_adopt(block, address, size, stream);
}

void block_add(struct block *block, const struct kernels *kernels, CUstream stream) {
    for (unsigned window = 0; window < WINDOWS; window++) {
        CUdeviceptr address = block_window(block, window);
        uint32_t count = WINDOW_WORDS, amount = 1;
        gpu_launch(kernels->add, 1, stream, (void *[]){&address, &count, &amount});
        for (size_t i = 0; i < WINDOW_WORDS; i++)
            block->words[window][i] += amount;
    }
}

void block_compare(const struct block *block, unsigned window, const uint32_t *found) {
    for (size_t i = 0; i < WINDOW_WORDS; i++)
        if (found[i] != block->words[window][i])
            fail("lost write: word %zu of window %u of the block at %#llx is %#x, not %#x", i,
                 window, block->address, found[i], block->words[window][i]);
}

void block_check_words(const struct block *block, const struct lane *lane) {
    for (unsigned window = 0; window < WINDOWS; window++)
        block_compare(block, window, lane_read(lane, block_window(block, window), WINDOW_WORDS));
}

void block_check_pointer(const struct block *block, unsigned window) {
    CUdeviceptr address = block_window(block, window), base = 0;
    size_t size = 0;
    MUST(cuMemGetAddressRange(&base, &size, address));
    if (base != block->address || size != block->size)
        fail("the %zu bytes at %#llx are said to be %zu at %#llx", block->size, block->address,
             size, base);

    unsigned type = 0, is_mapped = 0, is_managed = 0;
    MUST(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address));
    CHECK(type == CU_MEMORYTYPE_DEVICE);

    CUcontext context = NULL;
    CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_CONTEXT,
                                   CU_POINTER_ATTRIBUTE_MAPPED, CU_POINTER_ATTRIBUTE_IS_MANAGED};
    void *answers[] = {&type, &context, &is_mapped, &is_managed};
    MUST(cuPointerGetAttributes(COUNT_OF(asked), asked, answers, address));
    CHECK(type == CU_MEMORYTYPE_DEVICE && context == block->context && is_mapped && !is_managed);
}

bool block_is_spilled(const struct block *block) {
    return cudasim_host_backed(block->address, block->size) > 0;
}
