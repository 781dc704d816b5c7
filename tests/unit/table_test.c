#include "base/table.h"

#include <stdbool.h>

#include "tests/unit/unit.h"

enum {
    KEYS = 3000,
    STEPS = 20000,
};

struct record {
    struct table_entry entry;
    uint64_t value;
};

/* Unevenly spaced, so that some share a bucket. The first is 0. */
static uint64_t key_of(uint64_t index) {
    return index * index * index * MIB;
}

static void add(struct table *table, uint64_t index) {
    struct record *record = table_add(table, key_of(index), sizeof *record);
    assert_non_null(record);
    record->value = index;
}

static void clear(struct table *table) {
    TABLE_FOR_EACH(table, struct record, record) {
        table_remove(table, record);
    }
    assert_int_equal(table_count(table), 0);
}

TEST(seeded_operations_agree_with_an_array) {
    struct table table = {0};
    bool is_there[KEYS] = {0};
    size_t count = 0;
    for (uint64_t seed = 1, step = 0; step < STEPS; step++) {
        uint64_t index = random_below(&seed, KEYS);
        struct record *record = table_find(&table, key_of(index));
        assert_int_equal(record ? record->value : KEYS, is_there[index] ? index : KEYS);
        if (record)
            table_remove(&table, record);
        else
            add(&table, index);
        is_there[index] = !record;
        count = record ? count - 1 : count + 1;
        assert_int_equal(table_count(&table), count);
    }
    clear(&table);
}

TEST(a_walk_meets_each_record_in_order_while_it_removes_some) {
    struct table table = {0};
    uint64_t visits = 0;
    for (uint64_t i = 0; i < KEYS; i++)
        add(&table, i);
    TABLE_FOR_EACH(&table, struct record, record) {
        assert_int_equal(record->value, visits++);
        if (record->value % 2)
            table_remove(&table, record);
    }
    for (uint64_t i = 0; i < KEYS; i++)
        assert_int_equal(table_find(&table, key_of(i)) == NULL, i % 2);
    assert_int_equal(visits, KEYS);
    clear(&table);
}

MAIN(cmocka_unit_test(seeded_operations_agree_with_an_array),
     cmocka_unit_test(a_walk_meets_each_record_in_order_while_it_removes_some))
