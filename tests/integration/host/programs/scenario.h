/* A program is a set of scenarios, and its first argument names the one to run. */
#pragma once

#include "tests/integration/host/programs/contents.h"
#include "tests/integration/host/programs/kernel.h"
#include "tests/support/programs/check.h"

#define KIB ((size_t)1 << 10)
#define LARGE (256 * KIB)

#define COUNT(array) (sizeof(array) / sizeof *(array))

#define SCENARIO(name)                                                                             \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void offer_##name(void) {                                  \
        scenario_offer(#name, name);                                                               \
    }                                                                                              \
    static void name(void)

void scenario_offer(const char *name, void (*run)(void));

/* The word after the scenario's name, which must be there. */
const char *scenario_argument(void);
size_t scenario_number(void);
bool scenario_argument_is(const char *word);
