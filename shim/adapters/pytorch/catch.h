/* try { ... } catch (...) for C. An exception that found no handler would abort the host. */
#pragma once

#include <stdbool.h>

/* The C++ runtime's __cxa_begin_catch and __cxa_end_catch, which dispose of an exception. */
struct cxx_runtime {
    void *(*begin_catch)(void *exception);
    void (*end_catch)(void);
};

/* False if `function` threw. Its destructors have then run, as for any caught exception. */
bool catch_exceptions(const struct cxx_runtime *runtime, void (*function)(void *), void *argument);
