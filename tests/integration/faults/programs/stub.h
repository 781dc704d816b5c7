/* A stub's function fetches its own name from a back end, by handle. If the lookup gave it the
 * stub again, it would recurse until the stack ran out. */
#pragma once

#include "tests/support/programs/check.h"

#define IN_BACKEND(name) ((__typeof__(&name))in_backend(#name))

static inline void *in_backend(const char *name) {
    void *function = dlsym(dlopen("libbackend.so", RTLD_NOW), name);
    CHECK(function);
    return function;
}
