#include "policy/allowance.h"

#include "tests/unit/unit.h"

/* `framework` is the limit in force. */
static void install(struct allowance *allowance, uint64_t *framework, uint64_t most_bytes) {
    for (int round = 0; round < 2; round++) {
        uint64_t limit = allowance_limit(allowance, most_bytes);
        allowance_note_swap(allowance, limit, *framework);
        *framework = limit;
    }
}

TEST(the_lower_limit_holds) {
    struct allowance allowance = {UNLIMITED, UNLIMITED};
    uint64_t framework = 100 * GIB;
    install(&allowance, &framework, GIB);
    assert_int_equal(framework, GIB - 1);
    framework = GIB / 2;
    install(&allowance, &framework, GIB);
    assert_int_equal(framework, GIB / 2);
    install(&allowance, &framework, MIB);
    assert_int_equal(framework, MIB - 1);
    install(&allowance, &framework, UNLIMITED);
    assert_int_equal(framework, GIB / 2);
}

TEST(a_limit_that_is_saved_and_restored_is_not_the_programs) {
    struct allowance allowance = {UNLIMITED, UNLIMITED};
    uint64_t framework = 100 * GIB;
    install(&allowance, &framework, MIB);
    uint64_t saved = framework;
    framework = 0;
    install(&allowance, &framework, GIB);
    assert_int_equal(framework, 0);
    framework = saved;
    install(&allowance, &framework, UNLIMITED);
    assert_int_equal(framework, 100 * GIB);
}

TEST(any_number_can_be_the_programs) {
    struct allowance allowance = {UNLIMITED, UNLIMITED};
    uint64_t framework = 100 * GIB;
    install(&allowance, &framework, GIB);
    for (uint64_t limit = MIB; limit < MIB + 10000; limit++) {
        framework = limit;
        install(&allowance, &framework, GIB);
        assert_int_equal(framework, limit);
    }
}

TEST(extreme_ceilings_do_not_wrap) {
    struct allowance allowance = {UNLIMITED, UNLIMITED};
    assert_int_equal(allowance_above(2 * GIB), 3 * GIB);
    assert_int_equal(allowance_above(UNLIMITED - 1), UNLIMITED);
    assert_int_equal(allowance_limit(&allowance, allowance_above(0)), 0);
}

MAIN(cmocka_unit_test(the_lower_limit_holds),
     cmocka_unit_test(a_limit_that_is_saved_and_restored_is_not_the_programs),
     cmocka_unit_test(any_number_can_be_the_programs),
     cmocka_unit_test(extreme_ceilings_do_not_wrap))
