#include "shim/host/density.h"

#include "shim/host/pages.h"
#include "shim/host/residency.h"

#define CANARY UINT32_C(0x9e3779b9)

enum {
    SAMPLES = 16,
    MOST_UNWRITTEN = 1,
};

/* One in each sixteenth of the block, at uneven places, so that no stride matches them. */
static uint32_t *sample_in(struct extent block, uint64_t number) {
    uint64_t pages = block.length / SAMPLES / pages_size();
    uint64_t page = number * pages + 1 + (uint32_t)(CANARY * (number + 1)) % (pages - 1);
    return (uint32_t *)(block.start + page * pages_size());
}

void density_prepare(struct extent block) {
    for (uint64_t i = 0; i < SAMPLES; i++)
        *sample_in(block, i) = CANARY;
}

bool density_is_full(struct extent block) {
    int unwritten = 0;
    for (uint64_t i = 0; i < SAMPLES && unwritten <= MOST_UNWRITTEN; i++) {
        const uint32_t *sample = sample_in(block, i);
        unwritten += !residency_has((uintptr_t)sample) || pages_may_hold(sample, CANARY);
    }
    return unwritten <= MOST_UNWRITTEN;
}
