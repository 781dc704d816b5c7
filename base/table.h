/* Records by a 64-bit key, for the hot paths. The caller serialises access.
 *
 * uthash, which serves elsewhere, costs 56 bytes and a malloc for each record. Here a record costs
 * at most 32, with its key, and a removed one is kept for the next, so a table that has stopped
 * growing never allocates. A zeroed table is empty. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* The first member of every record. */
struct table_entry {
    uint64_t key;
    struct table_entry *next;
};

struct table {
    struct table_entry **buckets;
    unsigned bucket_bits;
    size_t count;
    struct table_entry *spares;
    struct slab *slabs;
};

void *table_find(const struct table *table, uint64_t key);

/* For a key that is not there. The rest of the record is for the caller to fill in, and its size
 * must always be the same. NULL if there is no host memory. */
void *table_add(struct table *table, uint64_t key, size_t record_size);
void table_remove(struct table *table, void *record);

/* In no order, starting from NULL. */
void *table_next(const struct table *table, const void *record);

/* The body may remove `record`, and must add none. */
#define TABLE_FOR_EACH(table, type, record)                                                        \
    for (type *record = table_next(table, NULL), *following;                                       \
         record && (following = table_next(table, record), 1); record = following)

/* Frees everything. */
void table_clear(struct table *table);

/* uthash, as a guest must use it: otherwise it ends the process when it runs out of memory.
 * A failed HASH_ADD leaves hh.tbl NULL. */

#define HASH_NONFATAL_OOM 1
#include <uthash.h>
