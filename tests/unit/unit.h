/* cmocka, with the headers that it expects to come first, and what all unit tests share. */
#pragma once

#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "base/text.h"
#include "base/units.h"

#define UNUSED __attribute__((unused))
#define TEST(name) static void name(UNUSED void **state)

static inline struct span span_of(const char *text) {
    return (struct span){text, strlen(text)};
}

/* A seeded generator that gives the same numbers everywhere. */
static inline uint64_t random_below(uint64_t *seed, uint64_t bound) {
    *seed = *seed * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (*seed >> 24) % bound;
}

static inline pthread_t start_thread(void *(*run)(void *), void *argument) {
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, run, argument), 0);
    return thread;
}

/* The child's status, as waitpid gives it. */
static inline int await_child(pid_t child) {
    int status = -1;
    return child > 0 && waitpid(child, &status, 0) == child ? status : -1;
}

/* An argument selects a test by name. The core's state is global, so without an argument each test
 * runs in a process of its own. */
#define MAIN(...)                                                                                  \
    int main(int count, char **arguments) {                                                        \
        const struct CMUnitTest tests[] = {__VA_ARGS__};                                           \
        const char *name = count > 1 ? arguments[1] : NULL;                                        \
        bool has_failed = false;                                                                   \
        for (size_t i = 0; !name && i < COUNT_OF(tests); i++) {                                    \
            pid_t child = fork();                                                                  \
            if (child == 0)                                                                        \
                name = tests[i].name;                                                              \
            else                                                                                   \
                has_failed |= await_child(child) != 0;                                             \
        }                                                                                          \
        cmocka_set_test_filter(name);                                                              \
        return name ? cmocka_run_group_tests(tests, NULL, NULL) : has_failed;                      \
    }
