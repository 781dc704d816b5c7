#include "policy/mlx_cache_limit.h"

#include "tests/unit/unit.h"

/* `framework` is the limit in force. */
static void install(struct cache_limit *cache_limit, uint64_t *framework, uint64_t max_bytes) {
    for (int round = 0; round < 2; round++) {
        uint64_t limit = cache_limit_to_install(cache_limit, max_bytes);
        cache_limit_note_swap(cache_limit, limit, *framework);
        *framework = limit;
    }
}

TEST(the_lower_limit_holds) {
    struct cache_limit cache_limit = {UNLIMITED, UNLIMITED};
    uint64_t framework = 100 * GIB;
    install(&cache_limit, &framework, GIB);
    assert_int_equal(framework, GIB - 1);
    framework = GIB / 2;
    install(&cache_limit, &framework, GIB);
    assert_int_equal(framework, GIB / 2);
    install(&cache_limit, &framework, MIB);
    assert_int_equal(framework, MIB - 1);
    install(&cache_limit, &framework, UNLIMITED);
    assert_int_equal(framework, GIB / 2);
}

TEST(a_limit_that_is_saved_and_restored_is_not_the_programs) {
    struct cache_limit cache_limit = {UNLIMITED, UNLIMITED};
    uint64_t framework = 100 * GIB;
    install(&cache_limit, &framework, MIB);
    uint64_t saved = framework;
    framework = 0;
    install(&cache_limit, &framework, GIB);
    assert_int_equal(framework, 0);
    framework = saved;
    install(&cache_limit, &framework, UNLIMITED);
    assert_int_equal(framework, 100 * GIB);
}

TEST(any_number_can_be_the_programs) {
    struct cache_limit cache_limit = {UNLIMITED, UNLIMITED};
    uint64_t framework = 100 * GIB;
    install(&cache_limit, &framework, GIB);
    for (uint64_t limit = MIB; limit < MIB + 10000; limit++) {
        framework = limit;
        install(&cache_limit, &framework, GIB);
        assert_int_equal(framework, limit);
    }
}

TEST(extreme_ceilings_do_not_wrap) {
    struct cache_limit cache_limit = {UNLIMITED, UNLIMITED};
    assert_int_equal(cache_limit_above(2 * GIB), 3 * GIB);
    assert_int_equal(cache_limit_above(UNLIMITED - 1), UNLIMITED);
    assert_int_equal(cache_limit_to_install(&cache_limit, cache_limit_above(0)), 0);
}

MAIN(cmocka_unit_test(the_lower_limit_holds),
     cmocka_unit_test(a_limit_that_is_saved_and_restored_is_not_the_programs),
     cmocka_unit_test(any_number_can_be_the_programs),
     cmocka_unit_test(extreme_ceilings_do_not_wrap))
