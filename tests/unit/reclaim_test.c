/* The order of the tiers, and who may reclaim from which. */
#include "shim/core/reclaim.h"

#include "shim/core/stats.h"
#include "tests/unit/fake_registry.h"

/* The policy. */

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

TEST(the_order_stops_when_there_is_enough) {
    struct reclaim_order order = {100, FROM_GPU_CACHES};
    assert_step(&order, (uint64_t[]){30, 50, 80}, TIER_OWN_CACHE, 30);
    assert_step(&order, (uint64_t[]){0, 50, 80}, TIER_POOLS, 30);
    assert_done(&order, (uint64_t[]){0, 20, 80});
}

TEST(what_a_framework_hands_over_is_trimmed_in_the_own_cache) {
    struct reclaim_order order = {100, FROM_GPU_CACHES};
    assert_step(&order, (uint64_t[]){0, 0, 180}, TIER_FRAMEWORK, 80);
    assert_step(&order, (uint64_t[]){180, 0, 0}, TIER_OWN_CACHE, 80);
    assert_done(&order, (uint64_t[]){180, 0, 0});
}

TEST(what_a_framework_frees_into_a_pool_is_trimmed_there) {
    struct reclaim_order order = {100, FROM_GPU_CACHES};
    assert_step(&order, (uint64_t[]){0, 0, 180}, TIER_FRAMEWORK, 80);
    assert_step(&order, (uint64_t[]){0, 80, 100}, TIER_POOLS, 80);
}

TEST(the_order_skips_tiers_that_are_not_named) {
    struct reclaim_order order = {100, FROM_OWN_CACHE | FROM_POOLS};
    assert_done(&order, (uint64_t[]){0, 0, 500});
    order = (struct reclaim_order){100, FROM_POOLS};
    assert_step(&order, (uint64_t[]){100, 50, 0}, TIER_POOLS, 50);
}

TEST(emptying_asks_every_cache) {
    struct reclaim_order order = {0, FROM_GPU_CACHES};
    for (int tier = 0; tier < GPU_CACHE_COUNT; tier++)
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
    for (int walk = 0; walk < 20000; walk++) {
        uint64_t cached[GPU_CACHE_COUNT];
        for (int tier = 0; tier < GPU_CACHE_COUNT; tier++)
            cached[tier] = random_below(&seed, 50);
        uint64_t stuck = random_below(&seed, cached[TIER_POOLS] + 1);
        uint64_t keep = random_below(&seed, 150), before = tiers_total(cached);

        struct reclaim_order order = {keep, FROM_GPU_CACHES};
        for (struct reclaim_step step; reclaim_order_next(&order, cached, &step);)
            carry_out(step, cached, stuck);
        uint64_t floor = keep > stuck ? keep : stuck;
        assert_int_equal(tiers_total(cached), before < floor ? before : floor);
    }
}

/* The reclaimers. */

enum {
    FROM_LATER_TIERS = FROM_HOST_CACHE | FROM_NEIGHBOURS | FROM_SPILL
};

/* 2 + 3 MiB in the own cache, 10 in pools and 100 in the framework. */
static void fill_caches(void) {
    govern_with("VRAMGOV_CACHE_LIMIT", "50M");
    add_cached_block(0, 2 * MIB, RULE_FREED);
    add_cached_block(0, 3 * MIB, RULE_FREED);
    set_pools(10 * MIB);
    set_framework_cache(100 * MIB);
}

static bool ask(enum caller caller, enum urgency urgency, unsigned tiers, uint64_t bytes) {
    return reclaim((struct reclaim){0, bytes, tiers, caller, urgency, "test"});
}

/* A hook waits only so long for the worker, and this waits until the worker is done. */
static bool ask_and_await_worker(uint64_t bytes) {
    fake.awaited_delegations = 1;
    bool is_done = ask(CALLER_HOOK, URGENCY_NEEDED, FROM_GPU_CACHES, bytes);
    condition_await_zero(&fake.delegation_served, &fake.awaited_delegations, 60 * SECOND);
    return is_done;
}

TEST(the_caches_are_asked_in_order_and_credited_with_what_they_release) {
    fill_caches();
    assert_true(reclaim_on_worker(0, 20 * MIB, FROM_GPU_CACHES, "test"));
    assert_journal("evict 2MiB, evict 3MiB, pools 10MiB, framework 5MiB");
    assert_int_equal(stats.released_bytes[TIER_OWN_CACHE], 5 * MIB);
    assert_int_equal(stats.released_bytes[TIER_POOLS], 10 * MIB);
    assert_int_equal(stats.released_bytes[TIER_FRAMEWORK], 5 * MIB);
    assert_int_equal(fake.quiesced, 0);
    assert_false(gate_is_inside());
}

TEST(a_request_for_one_device_leaves_the_other_alone) {
    fill_caches();
    add_cached_block(1, 7 * MIB, RULE_FREED);
    assert_true(reclaim_on_worker(1, MIB, FROM_GPU_CACHES, "test"));
    assert_journal("evict 7MiB");
}

TEST(the_ceiling_counts_only_the_caches_that_are_asked) {
    fill_caches();
    governor_hold_ceiling(CALLER_SAFE_HOOK);
    assert_journal("pools 10MiB, framework 50MiB");
    assert_true(reclaim_on_worker(ANY_DEVICE, DOWN_TO_CEILING, FROM_GPU_CACHES, "test"));
    assert_journal("evict 2MiB, evict 3MiB");
}

TEST(only_a_safe_hook_calls_the_framework_itself) {
    fill_caches();
    assert_true(ask(CALLER_HOOK, URGENCY_IN_REQUEST, FROM_GPU_CACHES, 20 * MIB));
    assert_journal("evict 2MiB, evict 3MiB, pools 10MiB");
    assert_true(ask(CALLER_SAFE_HOOK, URGENCY_IN_REQUEST, FROM_GPU_CACHES, 20 * MIB));
    assert_journal("framework 20MiB");
}

TEST(each_caller_reaches_only_the_later_tiers_that_accept_it) {
    govern();
    assert_false(ask(CALLER_HOOK, URGENCY_NEEDED, FROM_LATER_TIERS, MIB));
    assert_journal("neighbours 1MiB, spill 1MiB");
    assert_false(ask(CALLER_WORKER, URGENCY_ORDERED, FROM_LATER_TIERS, MIB));
    assert_journal("host 1MiB");
}

TEST(later_tiers_are_asked_until_one_helps) {
    govern();
    fake.helps[TIER_NEIGHBOURS] = true;
    assert_true(ask(CALLER_HOOK, URGENCY_NEEDED, FROM_LATER_TIERS, MIB));
    assert_journal("neighbours 1MiB");
}

TEST(a_hook_delegates_the_rest_to_the_worker) {
    fill_caches();
    assert_true(ask_and_await_worker(20 * MIB));
    assert_journal("evict 2MiB, evict 3MiB, pools 10MiB, framework on worker 5MiB");
}

static void take_from_framework_cache(void) {
    set_framework_cache(40 * MIB);
}

TEST(memory_that_another_thread_takes_from_the_framework_is_not_reclaimed_memory) {
    fill_caches();
    fake.meanwhile = take_from_framework_cache;
    assert_true(ask_and_await_worker(20 * MIB));
    assert_journal("evict 2MiB, evict 3MiB, pools 10MiB, framework on worker 5MiB");
}

TEST(a_framework_that_is_allocating_is_not_called_by_the_worker) {
    fill_caches();
    fake.framework_call = FRAMEWORK_ASKING;
    assert_false(ask(CALLER_HOOK, URGENCY_NEEDED, FROM_GPU_CACHES, 20 * MIB));
    assert_journal("evict 2MiB, evict 3MiB, pools 10MiB");
}

TEST(in_a_capture_only_a_failing_allocation_evicts_and_only_in_stream_order) {
    fill_caches();
    add_cached_block(0, 4 * MIB, RULE_UNSETTLED);
    assert_true(gate_close(GATE_INDEFINITELY, 0));
    assert_false(ask(CALLER_WORKER, URGENCY_ORDERED, FROM_GPU_CACHES, UNLIMITED));
    assert_false(ask(CALLER_SAFE_HOOK, URGENCY_IN_REQUEST, FROM_GPU_CACHES, UNLIMITED));
    assert_journal("");
    assert_false(ask(CALLER_SAFE_HOOK, URGENCY_NEEDED, FROM_GPU_CACHES, UNLIMITED));
    assert_journal("evict in stream 2MiB, evict in stream 3MiB");
    assert_false(gate_is_inside());
}

TEST(a_busy_gpu_puts_off_all_but_what_an_allocation_needs) {
    fill_caches();
    fake.is_busy = true;
    for (enum urgency urgency = URGENCY_BACKGROUND; urgency < URGENCY_NEEDED; urgency++)
        assert_false(ask(CALLER_WORKER, urgency, FROM_GPU_CACHES, UNLIMITED));
    assert_journal("");
    assert_true(ask(CALLER_HOOK, URGENCY_NEEDED, FROM_OWN_CACHE | FROM_POOLS, 2 * MIB));
    assert_journal("evict in stream 2MiB");
}

TEST(a_free_that_the_driver_refuses_stops_a_trim_but_not_a_failing_allocation) {
    fill_caches();
    fake.refuses_frees = true;
    assert_false(ask(CALLER_WORKER, URGENCY_ORDERED, FROM_GPU_CACHES, 8 * MIB));
    assert_journal("evict 2MiB");
    assert_false(ask(CALLER_HOOK, URGENCY_NEEDED, FROM_GPU_CACHES, 8 * MIB));
    assert_journal("evict 2MiB, pools 8MiB");
}

TEST(a_dry_run_releases_nothing) {
    setenv("VRAMGOV_MODE", "observe", true);
    fill_caches();
    assert_true(ask(CALLER_HOOK, URGENCY_NEEDED, FROM_GPU_CACHES, UNLIMITED));
    assert_true(reclaim_on_worker(ANY_DEVICE, UNLIMITED, FROM_GPU_CACHES, "test"));
    assert_journal("");
}

MAIN(cmocka_unit_test(the_order_stops_when_there_is_enough),
     cmocka_unit_test(what_a_framework_hands_over_is_trimmed_in_the_own_cache),
     cmocka_unit_test(what_a_framework_frees_into_a_pool_is_trimmed_there),
     cmocka_unit_test(the_order_skips_tiers_that_are_not_named),
     cmocka_unit_test(emptying_asks_every_cache),
     cmocka_unit_test(seeded_walks_release_the_excess_and_no_more),
     cmocka_unit_test(the_caches_are_asked_in_order_and_credited_with_what_they_release),
     cmocka_unit_test(a_request_for_one_device_leaves_the_other_alone),
     cmocka_unit_test(the_ceiling_counts_only_the_caches_that_are_asked),
     cmocka_unit_test(only_a_safe_hook_calls_the_framework_itself),
     cmocka_unit_test(each_caller_reaches_only_the_later_tiers_that_accept_it),
     cmocka_unit_test(later_tiers_are_asked_until_one_helps),
     cmocka_unit_test(a_hook_delegates_the_rest_to_the_worker),
     cmocka_unit_test(memory_that_another_thread_takes_from_the_framework_is_not_reclaimed_memory),
     cmocka_unit_test(a_framework_that_is_allocating_is_not_called_by_the_worker),
     cmocka_unit_test(in_a_capture_only_a_failing_allocation_evicts_and_only_in_stream_order),
     cmocka_unit_test(a_busy_gpu_puts_off_all_but_what_an_allocation_needs),
     cmocka_unit_test(a_free_that_the_driver_refuses_stops_a_trim_but_not_a_failing_allocation),
     cmocka_unit_test(a_dry_run_releases_nothing))
