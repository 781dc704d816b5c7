#include "policy/ledger.h"

#include "tests/unit/unit.h"

static char owners[2];

static uint64_t footprint_of(uint64_t size) {
    return round_up(size, 100);
}

static struct block *add(struct ledger *ledger, uint64_t address, uint64_t size, void *owner) {
    return ledger_add(ledger, (struct block_facts){owner, address, size, footprint_of(size), size,
                                                   .device = owner == &owners[1]});
}

static struct block *reuse(struct ledger *ledger, const void *owner, uint64_t size) {
    return ledger_reuse(ledger, (struct fit){owner, size, footprint_of(size)}, 0);
}

static void cache_new(struct ledger *ledger, uint64_t address, uint64_t size, uint64_t last_use) {
    assert_true(ledger_cache(ledger, add(ledger, address, size, owners), last_use, RULE_FREED));
}

static void clear(struct ledger *ledger) {
    ledger_forget_owner(ledger, &owners[0]);
    ledger_forget_owner(ledger, &owners[1]);
    assert_int_equal(ledger->live_bytes + ledger->cached_bytes, 0);
    assert_int_equal(ledger->blocks.count + ledger->cache.bins.count, 0);
    table_clear(&ledger->blocks);
    table_clear(&ledger->cache.bins);
}

TEST(eviction_follows_last_use_not_arrival) {
    static const uint64_t LAST_USES[] = {3, 1, 5, 2, 4};
    struct ledger ledger = {0};
    for (size_t i = 0; i < COUNT_OF(LAST_USES); i++)
        cache_new(&ledger, LAST_USES[i], MIB << i, LAST_USES[i]);
    for (uint64_t expected = 1; expected <= COUNT_OF(LAST_USES); expected++) {
        assert_int_equal(ledger_oldest(&ledger, ANY_DEVICE, 0)->entry.key, expected);
        ledger_remove(&ledger, ledger_oldest(&ledger, ANY_DEVICE, 0));
    }
    assert_null(ledger_oldest(&ledger, ANY_DEVICE, 0));
    clear(&ledger);
}

TEST(one_device_is_evicted_from_without_touching_another) {
    struct ledger ledger = {0};
    cache_new(&ledger, 1, MIB, 1);
    assert_null(ledger_oldest(&ledger, 1, 0));
    assert_true(ledger_cache(&ledger, add(&ledger, 2, MIB, &owners[1]), 2, RULE_FREED));
    assert_int_equal(ledger_oldest(&ledger, 1, 0)->entry.key, 2);
    assert_non_null(reuse(&ledger, &owners[1], MIB));
    clear(&ledger);
}

TEST(a_reused_block_holds_the_request_and_costs_no_more_than_a_new_one) {
    struct ledger ledger = {0};
    cache_new(&ledger, 1, 950, 1);
    assert_null(reuse(&ledger, owners, 951));
    assert_null(reuse(&ledger, owners, 900));
    assert_null(reuse(&ledger, owners, UINT64_MAX));
    assert_int_equal(reuse(&ledger, owners, 901)->requested, 901);
    clear(&ledger);
}

TEST(handed_over_blocks_keep_their_terms) {
    struct ledger ledger = {0};
    ledger_cache(&ledger, add(&ledger, 1, 100, owners), 1, RULE_HANDED_OVER);
    ledger_cache(&ledger, add(&ledger, 2, 200, owners), 2, RULE_EVICT_ONLY);
    ledger_cache(&ledger, add(&ledger, 3, 300, owners), 3, RULE_UNSETTLED);
    assert_int_equal(ledger_oldest(&ledger, ANY_DEVICE, 0)->entry.key, 2);
    assert_int_equal(ledger_oldest(&ledger, ANY_DEVICE, 201)->entry.key, 3);
    assert_null(reuse(&ledger, owners, 200));
    assert_null(reuse(&ledger, owners, 300));
    assert_non_null(reuse(&ledger, owners, 100));
    clear(&ledger);
}

static bool is_recent(struct interval time) {
    return time.last > 10;
}

TEST(retained_blocks_stay_until_they_are_not_needed) {
    struct ledger ledger = {0};
    for (uint64_t i = 1; i <= 4; i++)
        ledger_retain(&ledger, add(&ledger, i, 100 * i, owners), (struct interval){1, 10 * i});
    assert_null(reuse(&ledger, owners, 100));
    assert_null(ledger_oldest(&ledger, ANY_DEVICE, 0));
    ledger_release_retained(&ledger, is_recent);
    assert_int_equal(ledger.cached_bytes, 100);
    assert_null(reuse(&ledger, owners, 100));
    ledger_release_retained(&ledger, NULL);
    assert_int_equal(ledger.cached_bytes, 1000);
    clear(&ledger);
}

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

TEST(a_removed_block_is_not_found_again) {
    struct ledger ledger = {0};
    add(&ledger, 1, 100, owners);
    ledger_remove(&ledger, ledger_find(&ledger, 1));
    assert_null(ledger_find(&ledger, 1));
    clear(&ledger);
}

/* The model: an array indexed by address, searched from end to end for everything. */

enum {
    SLOTS = 96,
    STEPS = 40000,
    SEEDS = 8,
    CEILING = 60000,
};

static struct slot {
    uint64_t size, last_use; /* size 0: no block */
    void *owner;
    bool cached;
} model[SLOTS];

static uint64_t model_bytes(bool cached, const void *owner) {
    uint64_t bytes = 0;
    for (int i = 0; i < SLOTS; i++)
        if (model[i].cached == cached && (!owner || model[i].owner == owner))
            bytes += footprint_of(model[i].size);
    return bytes;
}

static bool model_has_fit(const void *owner, uint64_t size) {
    for (int i = 0; i < SLOTS; i++)
        if (model[i].cached && model[i].owner == owner && model[i].size >= size &&
            model[i].size <= footprint_of(size))
            return true;
    return false;
}

static int model_oldest(void) {
    int oldest = -1;
    for (int i = 0; i < SLOTS; i++)
        if (model[i].cached && (oldest < 0 || model[i].last_use < model[oldest].last_use))
            oldest = i;
    return oldest;
}

static void step_allocate(struct ledger *ledger, uint64_t address, void *owner, uint64_t size) {
    const struct block *reused = reuse(ledger, owner, size);
    assert_int_equal(reused != NULL, model_has_fit(owner, size));
    if (reused) {
        assert_true(model[reused->entry.key].cached && model[reused->entry.key].owner == owner);
        assert_int_equal(block_facts_of(reused).requested, size);
        assert_in_range(reused->size, size, footprint_of(size));
        model[reused->entry.key].cached = false;
    } else if (model[address].size == 0) {
        add(ledger, address, size, owner);
        model[address] = (struct slot){.size = size, .owner = owner};
    }
}

static void step_free(struct ledger *ledger, uint64_t address, uint64_t last_use) {
    assert_true(ledger_cache(ledger, ledger_find(ledger, address), last_use, RULE_FREED));
    model[address].cached = true;
    model[address].last_use = last_use;
    while (model_bytes(true, NULL) > CEILING) {
        assert_int_equal(ledger_oldest(ledger, ANY_DEVICE, 0)->entry.key, model_oldest());
        ledger_remove(ledger, ledger_oldest(ledger, ANY_DEVICE, 0));
        model[model_oldest()] = (struct slot){0};
    }
}

static void step_kill_owner(struct ledger *ledger, const void *owner) {
    ledger_forget_owner(ledger, owner);
    for (int i = 0; i < SLOTS; i++)
        if (model[i].owner == owner)
            model[i] = (struct slot){0};
}

static void step(struct ledger *ledger, uint64_t *seed, uint64_t now) {
    uint64_t address = random_below(seed, SLOTS);
    void *owner = &owners[random_below(seed, COUNT_OF(owners))];
    /* Up to 50 steps in the past, as when a framework hands blocks over, and never equal. */
    uint64_t last_use = (now + 50 - random_below(seed, 50)) * STEPS + now;
    if (random_below(seed, 500) == 0)
        step_kill_owner(ledger, owner);
    else if (model[address].size == 0 || model[address].cached)
        step_allocate(ledger, address, owner, 1 + random_below(seed, 4000));
    else
        step_free(ledger, address, last_use);

    assert_int_equal(ledger->live_bytes, model_bytes(false, NULL));
    assert_int_equal(ledger->cached_bytes, model_bytes(true, NULL));
    assert_int_equal(ledger->cached_bytes_on[owner == &owners[1]], model_bytes(true, owner));
    assert_int_equal(ledger_find(ledger, address) != NULL, model[address].size != 0);
}

TEST(seeded_operations_agree_with_a_naive_model) {
    for (uint64_t first_seed = 1; first_seed <= SEEDS; first_seed++) {
        struct ledger ledger = {0};
        uint64_t seed = first_seed;
        memset(model, 0, sizeof model);
        for (uint64_t now = 0; now < STEPS; now++)
            step(&ledger, &seed, now);
        clear(&ledger);
    }
}

MAIN(cmocka_unit_test(eviction_follows_last_use_not_arrival),
     cmocka_unit_test(one_device_is_evicted_from_without_touching_another),
     cmocka_unit_test(a_reused_block_holds_the_request_and_costs_no_more_than_a_new_one),
     cmocka_unit_test(retained_blocks_stay_until_they_are_not_needed),
     cmocka_unit_test(a_size_earns_its_place_by_being_asked_for_again),
     cmocka_unit_test(a_scratch_buffer_earns_no_place_for_the_weights_of_its_size),
     cmocka_unit_test(handed_over_blocks_keep_their_terms),
     cmocka_unit_test(a_removed_block_is_not_found_again),
     cmocka_unit_test(seeded_operations_agree_with_a_naive_model))
