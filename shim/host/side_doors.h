/* Finds code that could pass one of vramgov's pointers straight to an allocator other than glibc's,
 * which would not know it. Both functions call the loader. */
#pragma once

struct side_door {
    char text[256]; /* completes "because ..."; empty if there is none */
};

#define NO_SIDE_DOOR ((struct side_door){""})

struct side_door side_doors_find_at_load(void);
/* Takes the arguments of dlsym. */
struct side_door side_doors_find_at_lookup(void *library, const char *name);
