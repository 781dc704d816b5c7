/* Finds the library that belongs to this copy of the command. */
#pragma once

#include <stdbool.h>

#define HOST_FLAG                                                                                  \
    { "host", NULL, "Also govern the heap, for CPU inference on Linux" }

struct library {
    const char *path;    /* in a form that the preload list can carry; NULL on a problem */
    const char *problem; /* a whole sentence */
};

/* It is beside the command's real file, or in ../lib/vramgov/ from there. */
struct library library_find(bool for_host);

/* Whether a path names one of vramgov's libraries, of any installation. */
bool library_is_named_by(const char *path);
