#pragma once

#include "tests/support/programs/check.h"

/* A macro, because dlsym's answer depends on who calls it. */
#define REPORT(what, handle, name)                                                                 \
    do {                                                                                           \
        void *found = dlsym(handle, name);                                                         \
        const char *error = dlerror() ? "an error" : "no error";                                   \
        printf("%s: %s, %s%s\n", what, library_of(found), error, dlerror() ? ", twice" : "");      \
    } while (0)
