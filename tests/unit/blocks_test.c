/* The block table, what it charges, and its index of cached blocks. */
#include "shim/core/blocks.h"

#include "tests/unit/fake_registry.h"

static const struct victim OLDEST = {ANY_DEVICE};

static uint64_t footprint_of(uint64_t size) {
    return round_up(size, 100);
}

/* Managed, so that it costs its footprint however small that is. */
static void add(uint64_t address, uint64_t size, int device) {
    assert_true(blocks_add((struct block_facts){&owners[device], address, size, footprint_of(size),
                                                .device = device, .use = USE_MANAGED}));
}

static struct block_facts begin_free(uint64_t address, bool may_keep) {
    struct block_facts facts;
    blocks_begin_free(address, may_keep, &facts);
    return facts;
}

static void cache(uint64_t address, uint64_t last_use, enum reuse_rule rule) {
    assert_int_equal(begin_free(address, true).state, BLOCK_LIVE);
    assert_true(blocks_cache(address, last_use, rule));
}

static struct block_facts reuse(int device, uint64_t size) {
    return blocks_reuse((struct fit){&owners[device], size, footprint_of(size)});
}

/* Returns the address, or 0. */
static uint64_t evict(struct victim wanted) {
    struct block_facts block = blocks_begin_eviction(wanted);
    if (block.size > 0)
        blocks_end_eviction(block, true);
    return block.address;
}

TEST(eviction_follows_last_use_not_arrival) {
    static const uint64_t LAST_USES[] = {3, 1, 5, 2, 4};
    govern();
    for (size_t i = 0; i < COUNT_OF(LAST_USES); i++) {
        add(LAST_USES[i], MIB << i, 0);
        cache(LAST_USES[i], LAST_USES[i], RULE_FREED);
    }
    for (uint64_t expected = 1; expected <= COUNT_OF(LAST_USES); expected++)
        assert_int_equal(evict(OLDEST), expected);
    assert_int_equal(evict(OLDEST), 0);
    assert_int_equal(device_held_bytes(0), 0);
}

TEST(one_device_is_evicted_from_without_touching_another) {
    govern();
    add_cached_block(0, MIB, RULE_FREED);
    assert_int_equal(evict((struct victim){1}), 0);
    uint64_t address = add_cached_block(1, MIB, RULE_FREED);
    assert_int_equal(evict((struct victim){1}), address);
    assert_int_equal(blocks_cached_bytes(0), MIB);
}

TEST(a_reused_block_holds_the_request_and_costs_no_more_than_a_new_one) {
    govern();
    add(1, 950, 0);
    cache(1, 1, RULE_FREED);
    assert_int_equal(reuse(0, 951).size, 0);
    assert_int_equal(reuse(0, 900).size, 0);
    assert_int_equal(reuse(0, UINT64_MAX).size, 0);
    assert_int_equal(reuse(1, 950).size, 0);
    assert_int_equal(reuse(0, 901).requested, 901);
}

TEST(a_cached_block_keeps_its_rule) {
    govern();
    for (enum reuse_rule rule = RULE_HANDED_OVER; rule <= RULE_UNSETTLED; rule++) {
        add(rule, 100 * rule, 0);
        cache(rule, rule, rule);
    }
    assert_int_equal(reuse(0, 100 * RULE_EVICT_ONLY).size, 0);
    assert_int_equal(reuse(0, 100 * RULE_UNSETTLED).size, 0);
    assert_int_equal(evict(OLDEST), RULE_EVICT_ONLY);
    assert_int_equal(reuse(0, 100 * RULE_HANDED_OVER).address, RULE_HANDED_OVER);
    assert_int_equal(evict((struct victim){ANY_DEVICE, .must_be_settled = true}), 0);
    assert_int_equal(evict(OLDEST), RULE_UNSETTLED);
}

TEST(only_a_frameworks_small_segments_are_passed_over_for_a_large_one) {
    const struct victim large = {ANY_DEVICE, .min_segment_bytes = 2 * MIB};
    govern();
    uint64_t freed = add_cached_block(0, MIB, RULE_FREED);
    add_cached_block(0, MIB, RULE_HANDED_OVER);
    uint64_t segment = add_cached_block(0, 2 * MIB, RULE_HANDED_OVER);
    assert_int_equal(evict(large), freed);
    assert_int_equal(evict(large), segment);
    assert_int_equal(evict(large), 0);
}

static bool is_recent(struct interval time) {
    return time.last > 10;
}

TEST(retained_blocks_stay_until_they_are_not_needed) {
    govern();
    for (uint64_t i = 1; i <= 4; i++) {
        add(i, 100 * i, 0);
        begin_free(i, true);
        blocks_retain(i, (struct interval){1, 10 * i});
    }
    assert_int_equal(reuse(0, 100).size, 0);
    assert_int_equal(evict(OLDEST), 0);
    blocks_release_retained(is_recent);
    assert_int_equal(blocks_cached_bytes(0), 100);
    assert_int_equal(reuse(0, 100).size, 0);
    assert_true(blocks_any_retained());
    blocks_release_retained(NULL);
    assert_int_equal(blocks_cached_bytes(0), 1000);
    assert_false(blocks_any_retained());
}

TEST(a_block_stays_charged_until_the_driver_has_freed_it) {
    govern();
    uint64_t address = add_block(0, MIB);
    struct block_facts block = begin_free(address, false);
    assert_int_equal(blocks_look_up(address).size, 0);
    assert_int_equal(device_held_bytes(0), MIB);
    blocks_put_back(block);
    assert_int_equal(blocks_live_bytes(), MIB);
    blocks_refund(begin_free(address, false), false);
    assert_int_equal(device_held_bytes(0) + blocks_live_bytes(), 0);
}

TEST(a_block_that_the_driver_will_not_take_is_evicted_first_and_never_reused) {
    govern();
    add_cached_block(0, 2 * MIB, RULE_FREED);
    uint64_t address = add_cached_block(0, MIB, RULE_FREED);
    struct block_facts block = blocks_begin_eviction((struct victim){ANY_DEVICE, address});
    assert_int_equal(blocks_look_up(address).state, BLOCK_EVICTING);
    blocks_end_eviction(block, false);
    assert_int_equal(device_held_bytes(0), 3 * MIB);
    assert_int_equal(blocks_reuse((struct fit){owners, MIB, MIB}).size, 0);
    assert_int_equal(evict(OLDEST), address);
}

TEST(a_shared_page_is_charged_with_its_first_block_and_refunded_with_its_last) {
    govern();
    for (uint64_t offset = 0; offset <= PAGE_BYTES; offset += PAGE_BYTES / 2)
        assert_true(blocks_add((struct block_facts){owners, GIB + offset, KIB, KIB}));
    assert_int_equal(device_held_bytes(0), 2 * PAGE_BYTES);
    blocks_refund(begin_free(GIB, false), false);
    assert_int_equal(device_held_bytes(0), 2 * PAGE_BYTES);
    blocks_refund(begin_free(GIB + PAGE_BYTES / 2, false), false);
    assert_int_equal(device_held_bytes(0), PAGE_BYTES);
}

TEST(a_block_that_was_freed_unseen_is_refunded_when_its_address_returns) {
    govern();
    add(1, 500, 0);
    cache(1, 1, RULE_FREED);
    add(1, 200, 1);
    assert_int_equal(device_held_bytes(0) + blocks_cached_bytes(ANY_DEVICE), 0);
    assert_int_equal(device_held_bytes(1), 200);
}

/* Demand. */

/* Returns how many of the frees are to be cached. */
static int ask_and_free(struct demand *demand, int count, uint64_t asked_ns, uint64_t freed_ns) {
    int cached = 0;
    for (int i = 0; i < count; i++)
        demand_note_request(demand, asked_ns);
    for (int i = 0; i < count; i++)
        cached += demand_note_free(demand, freed_ns) > 0;
    return cached;
}

TEST(a_size_earns_its_place_by_being_asked_for_again) {
    struct demand demand = {0};
    assert_int_equal(ask_and_free(&demand, 3, 0, 0), 0);
    assert_int_equal(ask_and_free(&demand, 5, SECOND, SECOND), 3);
    assert_int_equal(ask_and_free(&demand, 5, 6 * SECOND, 6 * SECOND), 5);
    assert_int_equal(ask_and_free(&demand, 5, 12 * SECOND, 12 * SECOND), 0); /* asked too late */
    assert_int_equal(ask_and_free(&demand, 5, 12 * SECOND, 18 * SECOND), 0); /* held too long */
}

TEST(a_scratch_buffer_earns_no_place_for_the_weights_of_its_size) {
    struct demand demand = {0};
    for (int layer = 0; layer < 20; layer++) {
        demand_note_request(&demand, 0);
        ask_and_free(&demand, 1, 0, 0);
    }
    int cached = 0;
    for (int layer = 0; layer < 20; layer++)
        cached += demand_note_free(&demand, 0) > 0;
    assert_int_equal(cached, 0);
}

/* The model: an array indexed by address, searched from end to end for everything. */

enum {
    SLOTS = 96,
    STEPS = 30000,
    CEILING = 60000,
};

static struct slot {
    uint64_t size, last_use; /* size 0: no block */
    int device;
    bool is_cached;
} model[SLOTS];

static uint64_t model_bytes(bool is_cached, int device) {
    uint64_t bytes = 0;
    for (int i = 0; i < SLOTS; i++)
        if (model[i].is_cached == is_cached && (device == ANY_DEVICE || model[i].device == device))
            bytes += footprint_of(model[i].size);
    return bytes;
}

static bool model_has_fit(int device, uint64_t size) {
    for (int i = 0; i < SLOTS; i++)
        if (model[i].is_cached && model[i].device == device && model[i].size >= size &&
            model[i].size <= footprint_of(size))
            return true;
    return false;
}

/* Or 0, which is never a block's address. */
static int model_oldest(void) {
    int oldest = 0;
    for (int i = 0; i < SLOTS; i++)
        if (model[i].is_cached && (oldest == 0 || model[i].last_use < model[oldest].last_use))
            oldest = i;
    return oldest;
}

static void step_allocate(uint64_t address, int device, uint64_t size) {
    struct block_facts reused = reuse(device, size);
    assert_int_equal(reused.size > 0, model_has_fit(device, size));
    if (reused.size > 0) {
        assert_true(model[reused.address].is_cached && model[reused.address].device == device);
        assert_int_equal(reused.requested, size);
        assert_in_range(reused.size, size, footprint_of(size));
        model[reused.address].is_cached = false;
    } else if (model[address].size == 0) {
        add(address, size, device);
        model[address] = (struct slot){.size = size, .device = device};
    }
}

static void step_free(uint64_t address, uint64_t last_use) {
    cache(address, last_use, RULE_FREED);
    model[address].is_cached = true;
    model[address].last_use = last_use;
    while (model_bytes(true, ANY_DEVICE) > CEILING) {
        assert_int_equal(evict(OLDEST), model_oldest());
        model[model_oldest()] = (struct slot){0};
    }
}

static void step_destroy_context(int device) {
    blocks_forget_owner(&owners[device]);
    for (int i = 0; i < SLOTS; i++)
        if (model[i].device == device)
            model[i] = (struct slot){0};
}

TEST(seeded_operations_agree_with_a_naive_model) {
    govern();
    for (uint64_t seed = 1, now = 0; now < STEPS; now++) {
        uint64_t address = 1 + random_below(&seed, SLOTS - 1);
        int device = (int)random_below(&seed, COUNT_OF(owners));
        /* Up to 50 steps in the past, as when a framework hands blocks over, and never equal. */
        uint64_t last_use = (now + 50 - random_below(&seed, 50)) * STEPS + now;
        if (random_below(&seed, 500) == 0)
            step_destroy_context(device);
        else if (model[address].size == 0 || model[address].is_cached)
            step_allocate(address, device, 1 + random_below(&seed, 4000));
        else
            step_free(address, last_use);

        uint64_t cached_bytes = model_bytes(true, device);
        assert_int_equal(blocks_live_bytes(), model_bytes(false, ANY_DEVICE));
        assert_int_equal(blocks_cached_bytes(ANY_DEVICE), model_bytes(true, ANY_DEVICE));
        assert_int_equal(blocks_cached_bytes(device), cached_bytes);
        assert_int_equal(device_held_bytes(device), cached_bytes + model_bytes(false, device));
        assert_int_equal(blocks_look_up(address).size, model[address].size);
    }
}

MAIN(cmocka_unit_test(eviction_follows_last_use_not_arrival),
     cmocka_unit_test(one_device_is_evicted_from_without_touching_another),
     cmocka_unit_test(a_reused_block_holds_the_request_and_costs_no_more_than_a_new_one),
     cmocka_unit_test(a_cached_block_keeps_its_rule),
     cmocka_unit_test(only_a_frameworks_small_segments_are_passed_over_for_a_large_one),
     cmocka_unit_test(retained_blocks_stay_until_they_are_not_needed),
     cmocka_unit_test(a_block_stays_charged_until_the_driver_has_freed_it),
     cmocka_unit_test(a_block_that_the_driver_will_not_take_is_evicted_first_and_never_reused),
     cmocka_unit_test(a_shared_page_is_charged_with_its_first_block_and_refunded_with_its_last),
     cmocka_unit_test(a_block_that_was_freed_unseen_is_refunded_when_its_address_returns),
     cmocka_unit_test(a_size_earns_its_place_by_being_asked_for_again),
     cmocka_unit_test(a_scratch_buffer_earns_no_place_for_the_weights_of_its_size),
     cmocka_unit_test(seeded_operations_agree_with_a_naive_model))
