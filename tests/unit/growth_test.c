#include "policy/growth.h"

#include "tests/unit/unit.h"

enum {
    CEILING = 100
};

static bool refuses(struct growth *growth, uint64_t held, uint64_t size, bool is_retry) {
    return growth_refuses(growth, (struct growth_request){held, size, is_retry}, CEILING);
}

TEST(growth_is_counted_from_the_last_retry) {
    struct growth growth = {0};
    assert_false(refuses(&growth, 0, 500, false)); /* nothing held, so nothing to release */
    assert_false(refuses(&growth, 500, 100, false));
    assert_true(refuses(&growth, 600, 1, false));
    assert_false(refuses(&growth, 550, 1, true));
    assert_false(refuses(&growth, 551, 100, false));
    assert_true(refuses(&growth, 651, 1, false));
}

TEST(shrinking_lowers_the_starting_point) {
    struct growth growth = {0};
    assert_false(refuses(&growth, 900, 100, true));
    assert_false(refuses(&growth, 10, 100, false));
    assert_true(refuses(&growth, 110, 1, false));
}

TEST(no_ceiling_and_absurd_sizes_are_not_refused) {
    struct growth growth = {0};
    assert_false(growth_refuses(&growth, (struct growth_request){1, TIB, false}, UNLIMITED));
    assert_false(refuses(&growth, 2, UINT64_MAX, false));
}

TEST(a_seeded_program_that_never_frees_stays_within_need_plus_ceiling) {
    struct growth growth = {0};
    uint64_t seed = 1, held = 0, live = 0, live_peak = 0;
    for (int i = 0; i < 100000; i++) {
        uint64_t size = 1 + random_below(&seed, 150);
        if (random_below(&seed, 3) == 0)
            live = 0; /* the request ends, and its buffers go to the program's cache */
        if (refuses(&growth, held, size, false)) {
            held = live;
            assert_false(refuses(&growth, held, size, true));
        }
        held += size;
        live += size;
        live_peak = live > live_peak ? live : live_peak;
        assert_in_range(held, live, live_peak + CEILING);
    }
}

MAIN(cmocka_unit_test(growth_is_counted_from_the_last_retry),
     cmocka_unit_test(shrinking_lowers_the_starting_point),
     cmocka_unit_test(no_ceiling_and_absurd_sizes_are_not_refused),
     cmocka_unit_test(a_seeded_program_that_never_frees_stays_within_need_plus_ceiling))
