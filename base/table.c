#include "base/table.h"

#include <stdbool.h>
#include <stdlib.h>

#include "base/compiler.h"

enum {
    FIRST_BUCKET_BITS = 6,
    SLAB_BYTES = 8192,
};

struct slab {
    struct slab *next;
    _Alignas(struct table_entry) char records[SLAB_BYTES];
};

static size_t bucket_count(const struct table *table) {
    return table->buckets ? (size_t)1 << table->bucket_bits : 0;
}

/* Multiplying by 2^64 over the golden ratio spreads evenly spaced keys, as addresses are. */
static struct table_entry **bucket_of(const struct table *table, uint64_t key) {
    return &table->buckets[key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - table->bucket_bits)];
}

static void push(struct table_entry **list, struct table_entry *entry) {
    entry->next = *list;
    *list = entry;
}

void *table_find(const struct table *table, uint64_t key) {
    struct table_entry *entry = LIKELY(table->buckets) ? *bucket_of(table, key) : NULL;
    while (entry && UNLIKELY(entry->key != key))
        entry = entry->next;
    return entry;
}

/* If there is no memory for more buckets, those that there are will do. */
COLD static bool grow(struct table *table) {
    struct table larger = *table;
    larger.bucket_bits = table->buckets ? table->bucket_bits + 1 : FIRST_BUCKET_BITS;
    larger.buckets = calloc((size_t)1 << larger.bucket_bits, sizeof(struct table_entry *));
    if (!larger.buckets)
        return table->buckets != NULL;
    TABLE_FOR_EACH(table, struct table_entry, entry) {
        push(bucket_of(&larger, entry->key), entry);
    }
    free(table->buckets);
    *table = larger;
    return true;
}

COLD static bool restock(struct table *table, size_t record_size) {
    struct slab *slab = malloc(sizeof *slab);
    if (!slab)
        return false;
    slab->next = table->slabs;
    table->slabs = slab;
    for (size_t i = SLAB_BYTES / record_size; i-- > 0;)
        push(&table->spares, (struct table_entry *)&slab->records[i * record_size]);
    return table->spares != NULL;
}

void *table_add(struct table *table, uint64_t key, size_t record_size) {
    if ((table->count >= bucket_count(table) && !grow(table)) ||
        (!table->spares && !restock(table, record_size)))
        return NULL;
    struct table_entry *entry = table->spares;
    table->spares = entry->next;
    entry->key = key;
    push(bucket_of(table, key), entry);
    table->count++;
    return entry;
}

void table_remove(struct table *table, void *record) {
    struct table_entry *entry = record, **link = bucket_of(table, entry->key);
    while (UNLIKELY(*link != entry))
        link = &(*link)->next;
    *link = entry->next;
    push(&table->spares, entry);
    table->count--;
}

void *table_next(const struct table *table, const void *record) {
    const struct table_entry *entry = record;
    if (entry && entry->next)
        return entry->next;
    size_t bucket = entry ? (size_t)(bucket_of(table, entry->key) - table->buckets) + 1 : 0;
    while (bucket < bucket_count(table) && !table->buckets[bucket])
        bucket++;
    return bucket < bucket_count(table) ? table->buckets[bucket] : NULL;
}

void table_clear(struct table *table) {
    for (struct slab *slab = table->slabs, *next; slab; slab = next) {
        next = slab->next;
        free(slab);
    }
    free(table->buckets);
    *table = (struct table){0};
}
