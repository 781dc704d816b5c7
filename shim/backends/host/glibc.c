/* What vramgov knows of glibc's own allocator: the form of its chunks, its thresholds and its
 * heaps. */
#include <errno.h>
#include <gnu/libc-version.h>
#include <malloc.h>
#include <string.h>

#include "base/units.h"
#include "os/os.h"
#include "policy/host_cache.h"
#include "policy/host_reuse.h"
#include "shim/backends/host/host.h"

/* Too large for glibc to keep in a thread's cache, and too small to move its thresholds. */
#define SAMPLE_BYTES (4 * KIB)

enum {
    CHUNK_FLAGS = 7,
    CHUNK_IS_MAPPED = 2,
    MIN_CHUNK_BYTES = 32,
};

/* What a chunk's size leaves out at the end of its mapping: nothing, or from glibc 2.43 a
 * header. */
static size_t trailer_bytes;

/* glibc's own functions, past any wrapper. */
static struct {
    void *(*malloc)(size_t);
    void *(*memalign)(size_t, size_t);
    void *(*realloc)(void *, size_t);
    void (*free)(void *);
} own;

static size_t reach_of(const struct chunk *chunk) {
    return chunk->bytes_before + (chunk->size_and_flags & ~(size_t)CHUNK_FLAGS);
}

bool glibc_serves(void *(*allocate)(size_t), void (*release)(void *)) {
    void *glibc = os_loaded_library("libc.so.6");
    if (!glibc)
        return false;
    own.malloc = os_symbol(glibc, "malloc");
    own.memalign = os_symbol(glibc, "memalign");
    own.realloc = os_symbol(glibc, "realloc");
    own.free = os_symbol(glibc, "free");
    if (allocate == own.malloc)
        return true;
    struct mallinfo (*measure)(void) = os_symbol(glibc, "mallinfo");
    struct mallinfo before = measure();
    void *block = allocate(SAMPLE_BYTES);
    struct mallinfo after = measure();
    release(block);
    return after.uordblks != before.uordblks || after.hblkhd != before.hblkhd;
}

/* The header of a block that glibc allocates and frees at once. Zeroed if there is none. */
static struct chunk sample(size_t size) {
    int saved_errno = errno;
    struct chunk *block = own.malloc(size), header = block ? block[-1] : (struct chunk){0};
    own.free(block);
    errno = saved_errno;
    return header;
}

bool glibc_learn_form(void) {
    struct chunk header = sample(REUSE_GIANT_BYTES);
    if ((header.size_and_flags & CHUNK_FLAGS) != CHUNK_IS_MAPPED) /* glibc is tuned not to map it */
        return strverscmp(gnu_get_libc_version(), "2.42") <= 0;
    trailer_bytes = -reach_of(&header) % pages_size();
    return trailer_bytes == 0 || trailer_bytes == sizeof header;
}

void glibc_note_free(size_t size) {
    sample(size);
}

/* The search itself uses malloc, since memalign leaves small pieces behind that pin the heap. A
 * mapped chunk shrinks before it is freed, so that it does not move the thresholds. */
void *glibc_take_resident(size_t size, size_t alignment) {
    int saved_errno = errno;
    bool needs_aligning = alignment > sizeof(struct chunk);
    struct chunk *block = own.malloc(size + (needs_aligning ? alignment + MIN_CHUNK_BYTES : 0));
    bool is_mapped = block && block[-1].size_and_flags & CHUNK_IS_MAPPED;
    bool is_resident = block && !is_mapped &&
                       residency_bytes(pages_within((uintptr_t)block, size)) >= size - size / 8;
    if (!is_resident || needs_aligning) {
        void *shrunk = is_mapped ? own.realloc(block, 1) : NULL;
        own.free(shrunk ? shrunk : block);
        block = is_resident ? own.memalign(alignment, size) : NULL;
    }
    errno = saved_errno;
    return block;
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
