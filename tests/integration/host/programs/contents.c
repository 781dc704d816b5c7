#include "tests/integration/host/programs/contents.h"

#include <stdint.h>

#include "tests/support/programs/check.h"

/* Runs of one byte are quick to write. This length divides no page, so a shift shows. */
enum {
    RUN = 1021
};

static int byte_at(size_t offset, unsigned seed) {
    return (int)(1 + (offset / RUN + seed) % 251);
}

static size_t run_at(size_t offset, size_t size) {
    return size - offset < RUN ? size - offset : RUN;
}

static bool is_all(const unsigned char *bytes, size_t size, int value) {
    return size == 0 || (bytes[0] == value && memcmp(bytes, bytes + 1, size - 1) == 0);
}

void *fill(void *block, size_t size, unsigned seed) {
    CHECK(block);
    for (size_t offset = 0; offset < size; offset += RUN)
        memset((char *)block + offset, byte_at(offset, seed), run_at(offset, size));
    return block;
}

bool holds(const void *block, size_t size, unsigned seed) {
    const unsigned char *bytes = block;
    for (size_t offset = 0; bytes && offset < size; offset += RUN)
        if (!is_all(bytes + offset, run_at(offset, size), byte_at(offset, seed)))
            return false;
    return bytes != NULL;
}

bool is_zero(const void *block, size_t size) {
    return block && is_all(block, size, 0);
}

bool is_aligned(const void *block, size_t alignment) {
    return block && (uintptr_t)block % alignment == 0;
}

void *filled(size_t size, unsigned seed) {
    return fill(malloc(size), size, seed);
}

void use_blocks(size_t count, size_t size) {
    void *blocks[64];
    CHECK(count <= sizeof blocks / sizeof *blocks);
    for (size_t i = 0; i < count; i++)
        blocks[i] = filled(size, i);
    for (size_t i = 0; i < count; i++)
        free(blocks[i]);
}
