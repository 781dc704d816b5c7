#include "base/ranges.h"

#include <stdlib.h>

#include "tests/unit/unit.h"

static struct mappings of(const struct mapping *list, size_t count) {
    struct mappings mappings = {0};
    for (size_t i = 0; i < count; i++)
        assert_true(mappings_add(&mappings, list[i]));
    return mappings;
}

/* The handles that come out, as the digits of a number. */
static uint64_t take_all(struct mappings *mappings, struct range range, uint64_t stamp) {
    uint64_t digits = 0;
    for (struct mapping taken; mappings_take(mappings, range, stamp, &taken);)
        digits = 10 * digits + taken.handle;
    return digits;
}

TEST(one_range_takes_its_neighbours_and_no_others) {
    const struct mapping list[] = {{{30, 40}, 3}, {{10, 20}, 1}, {{40, 50}, 4}, {{20, 30}, 2}};
    struct mappings mappings = of(list, COUNT_OF(list));
    assert_int_equal(take_all(&mappings, (struct range){20, 40}, NEVER), 23);
    assert_int_equal(take_all(&mappings, (struct range){0, 100}, NEVER), 14);
    free(mappings.sorted);
}

TEST(a_later_mapping_is_left_alone) {
    const struct mapping list[] = {{{10, 20}, 1, .stamp = 9}, {{20, 30}, 2, .stamp = 4}};
    struct mappings mappings = of(list, COUNT_OF(list));
    assert_int_equal(take_all(&mappings, (struct range){10, 30}, 5), 2);
    assert_true(mappings_has(&mappings, (struct range){10, 11}, 1));
    assert_false(mappings_has(&mappings, (struct range){10, 30}, 2));
    free(mappings.sorted);
}

MAIN(cmocka_unit_test(one_range_takes_its_neighbours_and_no_others),
     cmocka_unit_test(a_later_mapping_is_left_alone))
