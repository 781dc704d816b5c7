#include "shim/host/label.h"

#include <errno.h>
#include <gnu/libc-version.h>
#include <stdatomic.h>
#include <string.h>

#include "policy/units.h"
#include "shim/host/marks.h"
#include "shim/host/pages.h"
#include "shim/os/os.h"

/* glibc maps a request of this size unless it is told to map nothing. */
#define ALWAYS_MAPPED_BYTES (32 * MIB)

enum {
    CHUNK_FLAGS = 7,
    CHUNK_IS_MAPPED = 2,
};

struct chunk {
    size_t bytes_before; /* from the start of the mapping */
    size_t size_and_flags;
};

struct label {
    /* A mark outlives a block that glibc has unmapped, and its address may then be anyone's. */
    uint64_t seal;
    struct chunk chunk;
};

static uint64_t secret;
static void *(*glibc_malloc)(size_t);
static void (*glibc_free)(void *);

/* What a chunk's size leaves out at the end of its mapping: nothing, or a header in newer glibc. */
static _Atomic size_t trailer_bytes = SIZE_MAX;

static struct label *label_of(const void *pointer) {
    return (struct label *)pointer - 1;
}

static uint64_t seal_for(const void *pointer) {
    return secret ^ (uintptr_t)pointer;
}

static size_t extent_of(const struct chunk *chunk) {
    return chunk->bytes_before + (chunk->size_and_flags & ~(size_t)CHUNK_FLAGS);
}

void label_prepare(void) {
    secret = (os_now_ns() ^ (uintptr_t)&secret) * UINT64_C(0x9e3779b97f4a7c15);
    void *glibc = os_loaded_library("libc.so.6");
    glibc_malloc = glibc ? os_symbol(glibc, "malloc") : NULL;
    glibc_free = glibc ? os_symbol(glibc, "free") : NULL;
}

static size_t trailer_of(const struct chunk *chunk) {
    if (chunk && (chunk->size_and_flags & CHUNK_FLAGS) == CHUNK_IS_MAPPED) {
        size_t missing = -extent_of(chunk) % pages_size();
        return missing == 0 || missing == sizeof *chunk ? missing : SIZE_MAX;
    }
    /* It is out of memory, or has been tuned. The form changed on the way to 2.43. */
    return strverscmp(gnu_get_libc_version(), "2.42") <= 0 ? 0 : SIZE_MAX;
}

bool label_learn_form(void) {
    if (trailer_bytes == SIZE_MAX && glibc_malloc) {
        int saved_errno = errno;
        struct chunk *sample = glibc_malloc(ALWAYS_MAPPED_BYTES);
        trailer_bytes = trailer_of(sample ? sample - 1 : NULL);
        glibc_free(sample);
        errno = saved_errno;
    }
    return trailer_bytes != SIZE_MAX;
}

size_t label_dead_bytes(void) {
    return trailer_bytes > 0 ? sizeof(size_t) : 0;
}

bool label_attach(void *pointer, struct extent block) {
    struct label *label = label_of(pointer);
    size_t before = (uintptr_t)&label->chunk - block.start;
    size_t size = block.length - before - trailer_bytes;
    *label = (struct label){seal_for(pointer), {before, size | CHUNK_IS_MAPPED}};
    return marks_set(pointer);
}

void label_detach(void *pointer) {
    marks_clear(pointer);
    *label_of(pointer) = (struct label){0};
}

struct extent label_read(const void *pointer) {
    struct chunk *chunk = &label_of(pointer)->chunk;
    return (struct extent){(uintptr_t)chunk - chunk->bytes_before,
                           extent_of(chunk) + trailer_bytes};
}

bool label_is_genuine(const void *pointer) {
    return (uintptr_t)pointer % LABEL_ROOM == 0 && marks_has(pointer) &&
           label_of(pointer)->seal == seal_for(pointer);
}
