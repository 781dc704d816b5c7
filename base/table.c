#include "base/table.h"

#include <stdlib.h>

void *table_find(struct table *table, uint64_t key) {
    if (!table->last_found || table->last_found->key != key)
        HASH_FIND(hh, table->first, &key, sizeof key, table->last_found);
    return table->last_found;
}

void *table_add(struct table *table, uint64_t key, size_t record_size) {
    struct table_entry *entry = table->spare ? table->spare : malloc(record_size);
    if (!entry)
        return NULL;
    table->spare = NULL;
    entry->key = key;
    HASH_ADD(hh, table->first, key, sizeof key, entry);
    if (!entry->hh.tbl) {
        free(entry);
        return NULL;
    }
    /* uthash grows by itself only at a chain of ten, and each link is a cache miss. */
    if (entry->hh.tbl->num_items > entry->hh.tbl->num_buckets) {
        __attribute__((unused)) int has_failed; /* the chains are then only longer */
        HASH_EXPAND_BUCKETS(hh, entry->hh.tbl, has_failed);
    }
    return entry;
}

void table_remove(struct table *table, void *record) {
    struct table_entry *entry = record;
    table->last_found = NULL;
    HASH_DEL(table->first, entry);
    if (table->spare)
        free(table->spare);
    table->spare = entry;
    if (!table->first) { /* an empty table holds no memory */
        free(table->spare);
        table->spare = NULL;
    }
}
