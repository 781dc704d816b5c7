#include "base/ranges.h"

#include <stdlib.h>

#include "tests/unit/unit.h"

enum {
    SPACE = 200,
    MAX_RANGES = 40,
};

/* Returns the bytes that became covered or uncovered. */
static uint64_t paint(int cover[SPACE], struct range range, int change) {
    uint64_t bytes = 0;
    for (uint64_t byte = range.start; byte < range.end; byte++) {
        bytes += cover[byte] == 0 || cover[byte] + change == 0;
        cover[byte] += change;
    }
    return bytes;
}

TEST(agrees_with_counting_every_byte) {
    struct ranges ranges = {0};
    struct range added[MAX_RANGES] = {0};
    int cover[SPACE] = {0};
    uint64_t seed = 1;
    for (int step = 0; step < 20000; step++) {
        struct range *range = &added[random_below(&seed, MAX_RANGES)];
        if (range->end > 0) {
            assert_int_equal(ranges_remove(&ranges, *range), paint(cover, *range, -1));
            range->end = 0;
            continue;
        }
        uint64_t bytes = 0;
        range->start = random_below(&seed, SPACE - 30);
        range->end = range->start + 1 + random_below(&seed, 30);
        assert_true(ranges_add(&ranges, *range, &bytes));
        assert_int_equal(bytes, paint(cover, *range, 1));
    }
    free(ranges.sorted);
}

MAIN(cmocka_unit_test(agrees_with_counting_every_byte))
