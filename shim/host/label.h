/* What stands before each pointer that vramgov hands out, and is the only record of a live block.
 *
 * It ends as the header of a chunk that glibc has mapped. So code that goes round vramgov to
 * glibc's free or realloc, as a plug-in loaded with RTLD_DEEPBIND does, unmaps or remaps the block
 * correctly. It follows that vramgov may touch a live block only when it is passed the pointer. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "policy/extents.h"

enum {
    LABEL_ROOM = 64 /* the least distance from a block's start to its pointer */
};

void label_prepare(void);

/* `pointer` must lie a power of two into `block`, and at most a page. False if there is no memory
 * to mark it. */
bool label_attach(void *pointer, struct extent block);
/* Afterwards glibc takes a free of the pointer for the fault that it is. */
void label_detach(void *pointer);
struct extent label_read(const void *pointer);

bool label_is_genuine(const void *pointer);

/* Nearly all pointers of other allocators are ruled out by their place in the page. */
static inline bool label_may_be_on(const void *pointer) {
    uintptr_t place = (uintptr_t)pointer % 4096;
    return (place & (place - 1)) == 0;
}

static inline bool label_is_on(const void *pointer) {
    return label_may_be_on(pointer) && label_is_genuine(pointer);
}
