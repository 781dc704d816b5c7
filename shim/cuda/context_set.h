/* A set of contexts that any thread may change or read. A zeroed set is empty. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "policy/units.h"
#include "shim/cuda/api.h"

enum {
    CONTEXT_SET_CAPACITY = 256
};

struct context_set {
    _Atomic(CUcontext) slots[CONTEXT_SET_CAPACITY]; /* any of which may be NULL */
};

/* False if the set is full. */
static inline bool context_set_add(struct context_set *set, CUcontext context) {
    for (size_t i = 0; i < COUNT_OF(set->slots); i++)
        if (set->slots[i] == context)
            return true;
    for (size_t i = 0; i < COUNT_OF(set->slots); i++)
        if (atomic_compare_exchange_strong(&set->slots[i], &(CUcontext){NULL}, context))
            return true;
    return false;
}

static inline void context_set_remove(struct context_set *set, CUcontext context) {
    for (size_t i = 0; i < COUNT_OF(set->slots); i++)
        if (set->slots[i] == context)
            set->slots[i] = NULL;
}
