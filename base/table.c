#include "base/table.h"

#include <stdlib.h>

void *table_find(const struct table *table, uint64_t key) {
    struct table_entry *entry;
    HASH_FIND(hh, table->first, &key, sizeof key, entry);
    return entry;
}

void *table_add(struct table *table, uint64_t key, size_t record_size) {
    struct table_entry *entry = malloc(record_size);
    if (!entry)
        return NULL;
    entry->key = key;
    HASH_ADD(hh, table->first, key, sizeof key, entry);
    if (entry->hh.tbl)
        return entry;
    free(entry);
    return NULL;
}

void table_remove(struct table *table, void *record) {
    struct table_entry *entry = record;
    HASH_DEL(table->first, entry);
    free(entry);
}
