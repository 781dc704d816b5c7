#include "shim/host/glibc.h"

#include <gnu/libc-version.h>
#include <string.h>

#include "shim/host/pages.h"
#include "shim/os/os.h"

enum {
    CHUNK_FLAGS = 7,
    CHUNK_IS_MAPPED = 2,
};

/* What a chunk's size leaves out at the end of its mapping: nothing, or from 2.43 a header. */
static size_t trailer_bytes;

static size_t reach_of(const struct chunk *chunk) {
    return chunk->bytes_before + (chunk->size_and_flags & ~(size_t)CHUNK_FLAGS);
}

/* The header of a block that glibc allocates and frees at once. Zeroed if there is none. */
static struct chunk sample(size_t size) {
    void *glibc = os_loaded_library("libc.so.6");
    struct chunk *(*allocate)(size_t) = glibc ? os_symbol(glibc, "malloc") : NULL;
    void (*release)(void *) = glibc ? os_symbol(glibc, "free") : NULL;
    struct chunk *block = allocate && release ? allocate(size) : NULL;
    if (!block)
        return (struct chunk){0};
    struct chunk header = block[-1];
    release(block);
    return header;
}

bool glibc_learn_form(void) {
    struct chunk header = sample(GLIBC_MAPPED_BYTES);
    if ((header.size_and_flags & CHUNK_FLAGS) != CHUNK_IS_MAPPED) /* it is tuned to map less */
        return strverscmp(gnu_get_libc_version(), "2.42") <= 0;
    trailer_bytes = -reach_of(&header) % pages_size();
    return trailer_bytes == 0 || trailer_bytes == sizeof header;
}

/* glibc trims a heap at twice the largest mapped chunk that it has freed. Seeing no large one, it
 * would shrink and grow its heaps all the time. Unlike mallopt, this overrides nobody's tuning. */
void glibc_steady_heaps(void) {
    sample(2 * MIB);
}

void glibc_write_chunk(struct chunk *chunk, struct extent mapping) {
    size_t before = (uintptr_t)chunk - mapping.start;
    *chunk = (struct chunk){before, (mapping.length - before - trailer_bytes) | CHUNK_IS_MAPPED};
}

struct extent glibc_read_chunk(const struct chunk *chunk) {
    return (struct extent){(uintptr_t)chunk - chunk->bytes_before, reach_of(chunk) + trailer_bytes};
}

size_t glibc_dead_bytes(void) {
    return trailer_bytes > 0 ? sizeof(size_t) : 0;
}
