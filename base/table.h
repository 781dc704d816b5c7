/* A hash table of records with 64-bit keys, on uthash. The caller serialises access. A zeroed table
 * is empty. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* By default uthash ends the process when malloc fails, which a preloaded library must not do. */
#define HASH_NONFATAL_OOM 1
/* Multiplicative hashing. The product's high bits are the well-mixed ones, and uthash uses the low
 * bits, so the bytes are reversed. */
#define HASH_FUNCTION(key, size, hash)                                                             \
    ((hash) = __builtin_bswap64(*(key)*UINT64_C(0x9e3779b97f4a7c15)))
#include <uthash.h>

/* The first member of every record. */
struct table_entry {
    uint64_t key;
    UT_hash_handle hh;
};

struct table {
    struct table_entry *first;
    struct table_entry *last_found; /* the steps of one free look up the same keys several times */
    struct table_entry *spare;      /* a removed record, for the next addition */
};

void *table_find(struct table *table, uint64_t key);

/* Allocates a record for a key that is not in the table. The caller fills in all but the entry.
 * All records of a table have one size. NULL if there is no host memory. */
void *table_add(struct table *table, uint64_t key, size_t record_size);

/* The record must not be used afterwards. */
void table_remove(struct table *table, void *record);

static inline size_t table_count(const struct table *table) {
    return HASH_COUNT(table->first);
}

/* In the order of insertion. The body may remove `record`. */
#define TABLE_FOR_EACH(table, type, record)                                                        \
    for (type *record = (void *)(table)->first, *following;                                        \
         record && (following = record->entry.hh.next, 1); record = following)
