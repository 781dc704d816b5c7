/* A C program that opens a C++ plug-in privately. The argument is the plug-in's file. */
#include "tests/integration/host/programs/scenario.h"

static void *from_plugin(const char *name) {
    void *library = dlopen(scenario_argument(), RTLD_NOW | RTLD_LOCAL);
    CHECK(library);
    return dlsym(library, name);
}

SCENARIO(new_is_governed) {
    uintptr_t (*use_a_vector)(size_t) = from_plugin("use_a_vector");
    CHECK(use_a_vector(100) && was_cached(use_a_vector(MIB)));
}

SCENARIO(new_fails_properly) {
    bool (*fails_properly)(void) = from_plugin("fails_properly");
    CHECK(fails_properly());
}
