#include "policy/reclaim_order.h"

#include "tests/unit/unit.h"

static void assert_step(struct reclaim_order *order, const uint64_t *cached, enum tier tier,
                        uint64_t bytes) {
    struct reclaim_step step;
    assert_true(reclaim_order_next(order, cached, &step));
    assert_int_equal(step.tier, tier);
    assert_int_equal(step.bytes, bytes);
}

static void assert_done(struct reclaim_order *order, const uint64_t *cached) {
    struct reclaim_step step;
    assert_false(reclaim_order_next(order, cached, &step));
}

TEST(it_goes_down_in_order_and_stops_when_there_is_enough) {
    struct reclaim_order order = {100, TIER_FRAMEWORK};
    assert_step(&order, (uint64_t[]){30, 50, 80}, TIER_OWN_CACHE, 30);
    assert_step(&order, (uint64_t[]){0, 50, 80}, TIER_POOLS, 30);
    assert_done(&order, (uint64_t[]){0, 20, 80});
}

TEST(what_a_framework_hands_over_is_trimmed_in_the_own_cache) {
    struct reclaim_order order = {100, TIER_FRAMEWORK};
    assert_step(&order, (uint64_t[]){0, 0, 180}, TIER_FRAMEWORK, 80);
    assert_step(&order, (uint64_t[]){180, 0, 0}, TIER_OWN_CACHE, 80);
    assert_done(&order, (uint64_t[]){180, 0, 0});
}

TEST(what_a_framework_frees_into_a_pool_is_trimmed_there) {
    struct reclaim_order order = {100, TIER_FRAMEWORK};
    assert_step(&order, (uint64_t[]){0, 0, 180}, TIER_FRAMEWORK, 80);
    assert_step(&order, (uint64_t[]){0, 80, 100}, TIER_POOLS, 80);
}

TEST(it_goes_no_deeper_than_allowed) {
    struct reclaim_order order = {100, TIER_POOLS};
    assert_done(&order, (uint64_t[]){0, 0, 500});
}

TEST(emptying_asks_every_tier) {
    struct reclaim_order order = {0, TIER_FRAMEWORK};
    for (enum tier tier = 0; tier < TIER_COUNT; tier++)
        assert_step(&order, (uint64_t[]){0, 0, 0}, tier, UNLIMITED);
}

/* Pools hold on to a random part; the framework hands over all that it has. */
static void carry_out(struct reclaim_step step, uint64_t *cached, uint64_t stuck_in_pools) {
    uint64_t available = cached[step.tier] - (step.tier == TIER_POOLS ? stuck_in_pools : 0);
    uint64_t released = step.bytes < available ? step.bytes : available;
    if (step.tier == TIER_FRAMEWORK)
        cached[TIER_OWN_CACHE] += released = available;
    cached[step.tier] -= released;
}

TEST(seeded_walks_release_the_excess_and_no_more) {
    uint64_t seed = 1;
    for (int walk = 0; walk < 100000; walk++) {
        uint64_t cached[TIER_COUNT];
        for (int tier = 0; tier < TIER_COUNT; tier++)
            cached[tier] = random_below(&seed, 50);
        uint64_t stuck = random_below(&seed, cached[TIER_POOLS] + 1);
        uint64_t keep = random_below(&seed, 150), before = tiers_total(cached);

        struct reclaim_order order = {keep, TIER_FRAMEWORK};
        for (struct reclaim_step step; reclaim_order_next(&order, cached, &step);)
            carry_out(step, cached, stuck);
        uint64_t floor = keep > stuck ? keep : stuck;
        assert_int_equal(tiers_total(cached), before < floor ? before : floor);
    }
}

MAIN(cmocka_unit_test(it_goes_down_in_order_and_stops_when_there_is_enough),
     cmocka_unit_test(what_a_framework_hands_over_is_trimmed_in_the_own_cache),
     cmocka_unit_test(what_a_framework_frees_into_a_pool_is_trimmed_there),
     cmocka_unit_test(it_goes_no_deeper_than_allowed), cmocka_unit_test(emptying_asks_every_tier),
     cmocka_unit_test(seeded_walks_release_the_excess_and_no_more))
