#include "policy/ladder.h"

#include "tests/unit/unit.h"

static void assert_step(struct ladder *ladder, const uint64_t *cached, enum rung rung,
                        uint64_t bytes) {
    struct ladder_step step;
    assert_true(ladder_next(ladder, cached, &step));
    assert_int_equal(step.rung, rung);
    assert_int_equal(step.bytes, bytes);
}

static void assert_done(struct ladder *ladder, const uint64_t *cached) {
    struct ladder_step step;
    assert_false(ladder_next(ladder, cached, &step));
}

TEST(it_goes_down_in_order_and_stops_when_there_is_enough) {
    struct ladder ladder = {100, RUNG_FRAMEWORK};
    assert_step(&ladder, (uint64_t[]){30, 50, 80}, RUNG_OWN_CACHE, 30);
    assert_step(&ladder, (uint64_t[]){0, 50, 80}, RUNG_DRIVER_POOLS, 30);
    assert_done(&ladder, (uint64_t[]){0, 20, 80});
}

TEST(what_a_framework_hands_over_is_trimmed_in_the_own_cache) {
    struct ladder ladder = {100, RUNG_FRAMEWORK};
    assert_step(&ladder, (uint64_t[]){0, 0, 180}, RUNG_FRAMEWORK, 80);
    assert_step(&ladder, (uint64_t[]){180, 0, 0}, RUNG_OWN_CACHE, 80);
    assert_done(&ladder, (uint64_t[]){180, 0, 0});
}

TEST(what_a_framework_frees_into_a_pool_is_trimmed_there) {
    struct ladder ladder = {100, RUNG_FRAMEWORK};
    assert_step(&ladder, (uint64_t[]){0, 0, 180}, RUNG_FRAMEWORK, 80);
    assert_step(&ladder, (uint64_t[]){0, 80, 100}, RUNG_DRIVER_POOLS, 80);
}

TEST(it_goes_no_deeper_than_allowed) {
    struct ladder ladder = {100, RUNG_DRIVER_POOLS};
    assert_done(&ladder, (uint64_t[]){0, 0, 500});
}

TEST(emptying_asks_every_rung) {
    struct ladder ladder = {0, RUNG_FRAMEWORK};
    for (enum rung rung = 0; rung < RUNG_COUNT; rung++)
        assert_step(&ladder, (uint64_t[]){0, 0, 0}, rung, UNLIMITED);
}

/* Pools hold on to a random part; the framework hands over all that it has. */
static void carry_out(struct ladder_step step, uint64_t *cached, uint64_t stuck_in_pools) {
    uint64_t available = cached[step.rung] - (step.rung == RUNG_DRIVER_POOLS ? stuck_in_pools : 0);
    uint64_t released = step.bytes < available ? step.bytes : available;
    if (step.rung == RUNG_FRAMEWORK)
        cached[RUNG_OWN_CACHE] += released = available;
    cached[step.rung] -= released;
}

TEST(seeded_walks_release_the_excess_and_no_more) {
    uint64_t seed = 1;
    for (int walk = 0; walk < 100000; walk++) {
        uint64_t cached[RUNG_COUNT];
        for (int rung = 0; rung < RUNG_COUNT; rung++)
            cached[rung] = random_below(&seed, 50);
        uint64_t stuck = random_below(&seed, cached[RUNG_DRIVER_POOLS] + 1);
        uint64_t keep = random_below(&seed, 150), before = ladder_total(cached);

        struct ladder ladder = {keep, RUNG_FRAMEWORK};
        for (struct ladder_step step; ladder_next(&ladder, cached, &step);)
            carry_out(step, cached, stuck);
        uint64_t floor = keep > stuck ? keep : stuck;
        assert_int_equal(ladder_total(cached), before < floor ? before : floor);
    }
}

MAIN(cmocka_unit_test(it_goes_down_in_order_and_stops_when_there_is_enough),
     cmocka_unit_test(what_a_framework_hands_over_is_trimmed_in_the_own_cache),
     cmocka_unit_test(what_a_framework_frees_into_a_pool_is_trimmed_there),
     cmocka_unit_test(it_goes_no_deeper_than_allowed), cmocka_unit_test(emptying_asks_every_rung),
     cmocka_unit_test(seeded_walks_release_the_excess_and_no_more))
