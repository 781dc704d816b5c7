/* The allocation transaction: at the limit, and when the card itself runs out. */
#include "shim/core/alloc.h"

#include "shim/core/own_cache.h"
#include "tests/unit/fake_registry.h"

/* With an explicit ceiling, the own cache makes way only for the limit. */
static void govern_with_limit(void) {
    setenv("VRAMGOV_CACHE_LIMIT", "off", true);
    govern_with("VRAMGOV_LIMIT", "100M");
}

static struct alloc alloc_mib(uint64_t mib) {
    return alloc_of(device_quota(0), mib * MIB);
}

static uint64_t reserved_bytes(void) {
    return quota_read(device_quota(0)).reserved_bytes;
}

static bool is_a_free_cached(void) {
    struct block_facts block;
    return own_cache_free(add_block(1, MIB), true, &block) == FREE_KEPT;
}

TEST(a_commit_leaves_the_charge_and_no_reservation) {
    govern_with_limit();
    struct alloc alloc = alloc_mib(60);
    assert_true(alloc_begin(&alloc));
    assert_int_equal(device_shortfall(0, 60 * MIB), 20 * MIB);
    add_block(0, 50 * MIB);
    alloc_commit(&alloc);
    assert_int_equal(quota_room(device_quota(0), HARD_LIMIT), 50 * MIB);
    assert_int_equal(devices[0].bare_peak_bytes, 50 * MIB);
}

TEST(an_abort_leaves_nothing_even_if_repeated) {
    govern_with_limit();
    struct alloc alloc = alloc_mib(60);
    assert_true(alloc_begin(&alloc));
    assert_false(alloc_retry(&alloc));
    assert_false(is_a_free_cached());
    alloc_abort(&alloc);
    alloc_abort(&alloc);
    assert_int_equal(reserved_bytes() + device_held_bytes(0), 0);
    assert_true(is_a_free_cached());
}

TEST(only_the_shortfall_is_reclaimed_at_the_limit) {
    govern_with_limit();
    add_cached_block(0, 10 * MIB, RULE_FREED);
    add_cached_block(1, 20 * MIB, RULE_FREED);
    set_pools(80 * MIB);
    struct alloc alloc = alloc_mib(50);
    assert_true(alloc_begin(&alloc));
    assert_journal("spill 50MiB, evict 10MiB, pools 30MiB");
    assert_int_equal(reserved_bytes(), 50 * MIB);
    assert_int_equal(devices[0].refusals.count, 0);
}

TEST(a_refusal_is_counted_and_reserves_nothing) {
    govern_with_limit();
    add_block(0, 70 * MIB);
    struct alloc alloc = alloc_mib(31);
    assert_false(alloc_begin(&alloc));
    assert_int_equal(reserved_bytes(), 0);
    assert_int_equal(devices[0].refusals.count, 1);
    assert_int_equal(devices[0].refusals.last_bytes, 31 * MIB);
    alloc = alloc_mib(30);
    assert_true(alloc_begin(&alloc));
}

TEST(a_refusal_that_the_framework_will_retry_is_counted_apart) {
    govern_with_limit();
    set_framework_cache(90 * MIB);
    fake.framework_call = FRAMEWORK_ASKING;
    fake.will_retry = true;
    struct alloc alloc = alloc_mib(20);
    assert_false(alloc_begin(&alloc));
    assert_int_equal(stats.retried_refusals, 1);
    assert_int_equal(devices[0].refusals.count, 0);
}

TEST(a_cache_that_cannot_be_evicted_ends_in_a_refusal) {
    govern_with_limit();
    add_cached_block(0, 90 * MIB, RULE_FREED);
    fake.refuses_frees = true;
    struct alloc alloc = alloc_mib(20);
    assert_false(alloc_begin(&alloc));
    assert_int_equal(device_held_bytes(0), 90 * MIB);
}

TEST(the_soft_limit_spills_but_refuses_nothing) {
    govern_with("VRAMGOV_RESIDENT_LIMIT", "100M");
    quota_charge(device_quota(0), USE_MOVABLE, 100 * MIB);
    struct alloc first = alloc_mib(20), second = alloc_mib(30);
    fake.helps[TIER_SPILL] = true;
    assert_true(alloc_begin(&first));
    assert_int_equal(quota_shortfall(device_quota(0), BOTH_LIMITS, 0), 0);
    fake.helps[TIER_SPILL] = false;
    assert_true(alloc_begin(&second));
    assert_int_equal(quota_shortfall(device_quota(0), BOTH_LIMITS, 0), 30 * MIB);
    assert_journal("spill 20MiB, spill 30MiB");
}

TEST(retries_take_the_size_then_all_caches_then_ask_neighbours_and_spill) {
    govern_with_limit();
    add_cached_block(1, 5 * MIB, RULE_FREED);
    set_pools(30 * MIB);
    set_framework_cache(40 * MIB);
    struct alloc alloc = alloc_mib(10);
    assert_true(alloc_retry(&alloc));
    assert_journal("pools 10MiB");
    assert_true(alloc_retry(&alloc));
    assert_journal("evict 5MiB, pools all");
    assert_false(alloc_retry(&alloc));
    assert_journal("pools all, neighbours 10MiB, spill 10MiB");
}

TEST(another_threads_trim_since_the_driver_call_is_worth_a_retry) {
    govern();
    add_cached_block(0, MIB, RULE_FREED);
    struct alloc alloc = alloc_mib(10);
    own_cache_empty("test");
    assert_true(alloc_retry(&alloc));
    assert_journal("evict 1MiB");
}

TEST(a_call_on_no_known_device_only_empties_the_caches) {
    govern();
    add_cached_block(1, MIB, RULE_FREED);
    struct alloc alloc = alloc_of(NULL, 0);
    assert_true(alloc_retry(&alloc));
    assert_false(alloc_retry(&alloc));
    assert_journal("evict 1MiB");
}

TEST(retries_end_even_if_neighbours_always_help) {
    govern();
    fake.helps[TIER_NEIGHBOURS] = true;
    struct alloc alloc = alloc_mib(10);
    for (int round = 0; round < ALLOC_MAX_ROUNDS; round++)
        assert_true(alloc_retry(&alloc));
    assert_false(alloc_retry(&alloc));
}

MAIN(cmocka_unit_test(a_commit_leaves_the_charge_and_no_reservation),
     cmocka_unit_test(an_abort_leaves_nothing_even_if_repeated),
     cmocka_unit_test(only_the_shortfall_is_reclaimed_at_the_limit),
     cmocka_unit_test(a_refusal_is_counted_and_reserves_nothing),
     cmocka_unit_test(a_refusal_that_the_framework_will_retry_is_counted_apart),
     cmocka_unit_test(a_cache_that_cannot_be_evicted_ends_in_a_refusal),
     cmocka_unit_test(the_soft_limit_spills_but_refuses_nothing),
     cmocka_unit_test(retries_take_the_size_then_all_caches_then_ask_neighbours_and_spill),
     cmocka_unit_test(another_threads_trim_since_the_driver_call_is_worth_a_retry),
     cmocka_unit_test(a_call_on_no_known_device_only_empties_the_caches),
     cmocka_unit_test(retries_end_even_if_neighbours_always_help))
