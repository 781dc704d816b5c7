#include "policy/ledger.h"

#include "tests/unit/unit.h"

static char owners[2];

static struct block *add(struct ledger *ledger, uint64_t address, uint64_t size, void *owner) {
    return ledger_add(ledger, (struct block_facts){owner, address, size, size, size,
                                                   .device = owner == &owners[1]});
}

static struct block *reuse(struct ledger *ledger, const void *owner, uint64_t size) {
    return ledger_reuse(ledger, (struct fit){owner, size, TERMS_EXACT_SIZE_AFTER_WAIT});
}

static void cache_new(struct ledger *ledger, uint64_t address, uint64_t size, uint64_t last_use) {
    assert_true(
        ledger_cache(ledger, add(ledger, address, size, owners), last_use, TERMS_NEAR_SIZE));
}

static void clear(struct ledger *ledger) {
    ledger_forget_owner(ledger, &owners[0]);
    ledger_forget_owner(ledger, &owners[1]);
    assert_int_equal(ledger->live_bytes + ledger->cached_bytes + ledger->slack_bytes, 0);
    assert_int_equal(ledger->blocks.count + ledger->cache.shelves.count, 0);
    table_clear(&ledger->blocks);
    table_clear(&ledger->cache.shelves);
}

TEST(eviction_follows_last_use_not_arrival) {
    static const uint64_t LAST_USES[] = {3, 1, 5, 2, 4};
    struct ledger ledger = {0};
    for (size_t i = 0; i < COUNT_OF(LAST_USES); i++)
        cache_new(&ledger, LAST_USES[i], MIB << i, LAST_USES[i]);
    for (uint64_t expected = 1; expected <= COUNT_OF(LAST_USES); expected++) {
        assert_int_equal(ledger_oldest(&ledger, ANY_DEVICE)->entry.key, expected);
        ledger_remove(&ledger, ledger_oldest(&ledger, ANY_DEVICE));
    }
    assert_null(ledger_oldest(&ledger, ANY_DEVICE));
    clear(&ledger);
}

TEST(one_device_is_evicted_from_without_touching_another) {
    struct ledger ledger = {0};
    cache_new(&ledger, 1, MIB, 1);
    assert_null(ledger_oldest(&ledger, 1));
    assert_true(ledger_cache(&ledger, add(&ledger, 2, MIB, &owners[1]), 2, TERMS_EXACT_SIZE));
    assert_int_equal(ledger_oldest(&ledger, 1)->entry.key, 2);
    assert_null(reuse(&ledger, &owners[1], MIB - 1));
    assert_non_null(reuse(&ledger, &owners[1], MIB));
    clear(&ledger);
}

TEST(slack_ends_at_an_eighth_or_32_mib) {
    for (uint64_t size = 1; size < UINT64_MAX / 4; size += size / 3 + 1) {
        struct ledger ledger = {0};
        uint64_t slack = size < 256 * MIB ? size / 8 : 32 * MIB;
        cache_new(&ledger, 1, size + slack + 1, 1);
        assert_null(reuse(&ledger, owners, size));
        cache_new(&ledger, 2, size + slack, 2);
        assert_int_equal(reuse(&ledger, owners, size)->entry.key, 2);
        assert_int_equal(ledger.slack_bytes, slack);
        assert_null(reuse(&ledger, owners, UINT64_MAX));
        clear(&ledger);
    }
}

TEST(handed_over_blocks_keep_their_terms) {
    struct ledger ledger = {0};
    ledger_cache(&ledger, add(&ledger, 1, 100, owners), 1, TERMS_EXACT_SIZE_AFTER_WAIT);
    ledger_cache(&ledger, add(&ledger, 2, 200, owners), 2, TERMS_EVICT_ONLY);
    assert_int_equal(ledger_oldest(&ledger, ANY_DEVICE)->entry.key, 2);
    assert_null(reuse(&ledger, owners, 200));
    assert_null(reuse(&ledger, owners, 99));
    assert_null(ledger_reuse(&ledger, (struct fit){owners, 100, TERMS_EXACT_SIZE}));
    assert_non_null(reuse(&ledger, owners, 100));
    clear(&ledger);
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
            bytes += model[i].size;
    return bytes;
}

static uint64_t model_tightest_fit(const void *owner, uint64_t size) {
    uint64_t best = 0;
    for (int i = 0; i < SLOTS; i++)
        if (model[i].cached && model[i].owner == owner && model[i].size >= size &&
            8 * (model[i].size - size) <= size && (best == 0 || model[i].size < best))
            best = model[i].size;
    return best;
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
    assert_int_equal(reused ? reused->size : 0, model_tightest_fit(owner, size));
    if (reused) {
        assert_true(model[reused->entry.key].cached && model[reused->entry.key].owner == owner);
        assert_int_equal(block_facts_of(reused).requested, size);
        model[reused->entry.key].cached = false;
    } else if (model[address].size == 0) {
        add(ledger, address, size, owner);
        model[address] = (struct slot){.size = size, .owner = owner};
    }
}

static void step_free(struct ledger *ledger, uint64_t address, uint64_t last_use) {
    assert_true(ledger_cache(ledger, ledger_find(ledger, address), last_use, TERMS_NEAR_SIZE));
    model[address].cached = true;
    model[address].last_use = last_use;
    while (model_bytes(true, NULL) > CEILING) {
        assert_int_equal(ledger_oldest(ledger, ANY_DEVICE)->entry.key, model_oldest());
        ledger_remove(ledger, ledger_oldest(ledger, ANY_DEVICE));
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
     cmocka_unit_test(slack_ends_at_an_eighth_or_32_mib),
     cmocka_unit_test(handed_over_blocks_keep_their_terms),
     cmocka_unit_test(a_removed_block_is_not_found_again),
     cmocka_unit_test(seeded_operations_agree_with_a_naive_model))
