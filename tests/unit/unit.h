/* cmocka, with the headers that it expects to come first. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/text.h"
#include "base/units.h"

#define TEST(name) static void name(__attribute__((unused)) void **state)

static inline struct span span_of(const char *text) {
    return (struct span){text, strlen(text)};
}

/* A seeded generator that gives the same numbers everywhere. */
static inline uint64_t random_below(uint64_t *seed, uint64_t bound) {
    *seed = *seed * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (*seed >> 24) % bound;
}

/* An argument selects tests by name. */
#define MAIN(...)                                                                                  \
    int main(int count, char **arguments) {                                                        \
        const struct CMUnitTest tests[] = {__VA_ARGS__};                                           \
        if (count > 1)                                                                             \
            cmocka_set_test_filter(arguments[1]);                                                  \
        return cmocka_run_group_tests(tests, NULL, NULL);                                          \
    }
