#include "base/table.h"

#include <stdbool.h>

#include "tests/unit/unit.h"

enum {
    KEYS = 3000,
    STEPS = 60000,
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
        assert_int_equal(table.count, count);
    }
    table_clear(&table);
}

TEST(a_walk_meets_each_record_once_while_it_removes_some) {
    struct table table = {0};
    unsigned visits[KEYS] = {0};
    assert_null(table_next(&table, NULL));
    for (uint64_t i = 0; i < KEYS; i++)
        add(&table, i);
    TABLE_FOR_EACH(&table, struct record, record) {
        visits[record->value]++;
        if (record->value % 2)
            table_remove(&table, record);
    }
    for (uint64_t i = 0; i < KEYS; i++) {
        assert_int_equal(visits[i], 1);
        assert_int_equal(table_find(&table, key_of(i)) == NULL, i % 2);
    }
    table_clear(&table);
}

TEST(a_table_that_has_stopped_growing_takes_no_more_memory) {
    struct table table = {0};
    for (uint64_t i = 0; i < KEYS; i++)
        add(&table, i);
    struct table before = table;
    for (uint64_t i = 0; i < KEYS; i++) {
        table_remove(&table, table_find(&table, key_of(i)));
        add(&table, KEYS + i);
    }
    assert_ptr_equal(table.slabs, before.slabs);
    assert_ptr_equal(table.buckets, before.buckets);
    table_clear(&table);
}

MAIN(cmocka_unit_test(seeded_operations_agree_with_an_array),
     cmocka_unit_test(a_walk_meets_each_record_once_while_it_removes_some),
     cmocka_unit_test(a_table_that_has_stopped_growing_takes_no_more_memory))
